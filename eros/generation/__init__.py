"""Turns a model's actions into summaries: the sampler, beam search, and the loop that checks and chooses."""
