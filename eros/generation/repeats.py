"""Drops the sentences that a model with a picker writes twice.

Such a model copies sentences, and can loop when it has run out of them. N-gram blocking is no cure: it forces another
ending on each repeat, so that "We share it with partners" comes again as "We share it with your employer".
"""

from itertools import pairwise

from eros.data.picker import sentences
from eros.data.preparation import Prepared
from eros.model.spancopy import SpanCopyModel
from eros_rewards.checks.degeneration import repeated_sentences


def drop_repeated_sentences(model: SpanCopyModel, row: Prepared, actions: list[int]) -> list[int]:
    """Return `actions` without the repeated sentences, or unchanged if the model has no picker."""
    if model.settings.picker is None:
        return actions
    vocabulary = model.vocabulary
    names = row.source.names
    text = vocabulary.render(actions, names)[0]
    read = (row.example.document[slice(*span)] for span in row.source.read)
    picks = [words for part in read for words in sentences(part).words]
    spans, written = sentences(text)
    dropped = repeated_sentences(written, picks)
    if vocabulary.end_id not in actions and any(dropped[-2:-1]):
        dropped[-1] = True  # The length limit cut off the next repeat.
    if not any(dropped):
        return actions
    edges = [0, *(vocabulary.action_at(actions, names, start) for start, _ in spans[1:]), len(actions)]
    runs = (actions[start:end] for (start, end), out in zip(pairwise(edges), dropped, strict=True) if not out)
    kept = [action for run in runs for action in run]
    return [*kept, vocabulary.end_id] if dropped[-1] else kept
