"""From a model to summaries: the sampler, beam search, and the loop that generates, checks and chooses."""
