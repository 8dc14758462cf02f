"""Lists the rewards that a run takes unless it names others. docs/results.md says how their weights were chosen."""

DEFAULT_REWARDS = tuple("supported_facts=2 rouge_l conciseness=0.5 entity=0.25 src_p=0.25 fluency".split())
REFERENCE_FREE_REWARDS = tuple("claims coverage=2 density=2 fluency=3 word_order=2".split())
GUARDS = ("density", "fluency", "repetition", "word_order")
"""Each of these rewards is 0 for an ordinary summary."""
