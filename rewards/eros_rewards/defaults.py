"""The rewards that a run takes unless it names others. docs/results.md says how their weights were chosen."""

DEFAULT_REWARDS = tuple("claims=3 grounding=4 rouge_l=4 facts=4 conciseness=3 entity src_p density=4 fluency=2".split())
REFERENCE_FREE_REWARDS = tuple("claims coverage=2 density=2 fluency=3 word_order=2".split())
PAPERS_REWARDS = ("rouge_l", "conciseness", "entity", "src_p")
"""They need no checker."""
