"""Leaves out what a model with a picker says twice.

Such a model copies sentences, and can loop when it has run out of them. N-gram blocking is no cure: it forces another
ending on each repeat, so that "We share it with partners" comes again as "We share it with your employer".
"""

from collections import Counter
from itertools import pairwise

from transformers import GenerationConfig

from eros.data.picking import sentences
from eros.data.preparation import Prepared
from eros.model.spancopy import SpanCopyModel


def without_repeats(model: SpanCopyModel, generation: GenerationConfig, row: Prepared, actions: list[int]) -> list[int]:
    """The same actions if the model has no picker, or must reach a least length."""
    if model.settings.picker is None or generation.min_new_tokens:
        return actions
    vocabulary, names = model.vocabulary, row.source.names
    written = sentences(vocabulary.render(actions, names)[0])
    picks = [words for span in row.source.read for words in sentences(row.example.document[slice(*span)]).words]
    dropped = repeats(written.words, picks)
    if vocabulary.end_id not in actions and any(dropped[-2:-1]):
        dropped[-1] = True  # The limit came in mid-loop.
    if not any(dropped):
        return actions
    edges = [0, *(vocabulary.action_at(actions, names, start) for start, _ in written.spans[1:]), len(actions)]
    kept = [
        a for (start, end), out in zip(pairwise(edges), dropped, strict=True) if not out for a in actions[start:end]
    ]
    return kept + [vocabulary.end_id] * dropped[-1]


def repeats(written: list[list[str]], picks: list[list[str]]) -> list[bool]:
    """For each sentence, whether it has been said, or most of its word pairs have, as often as the picks have them.

    A pick's first copy is never a repeat.
    """
    allowed = Counter(pair for words in picks for pair in pairwise(words))
    said, kept, found = Counter[tuple[str, str]](), list[list[str]](), []
    for words in written:
        pairs = list(pairwise(words))
        spent = sum(said[pair] >= max(1, allowed[pair]) for pair in pairs)
        found.append(words in kept or (2 * spent > len(pairs) and words not in picks))
        if not found[-1]:
            said.update(pairs)
            kept.append(words)
    return found
