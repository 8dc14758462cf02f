"""Lists the rewards that a run takes unless it names others. docs/results.md says how their weights were chosen."""

DEFAULT_REWARDS = tuple(
    "claims=2 full_claims=6 grounding=3 rouge_l=4 facts=6 conciseness=2 "
    "entity src_p repetition=2 density=6 fluency=3".split()
)
REFERENCE_FREE_REWARDS = tuple("claims coverage=2 density=2 fluency=3 word_order=2".split())
GUARDS = ("density", "fluency", "repetition", "word_order")
"""Each of these rewards is 0 for an ordinary summary."""
