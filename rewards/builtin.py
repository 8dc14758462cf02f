"""The built-in rewards: each equation, then the plugin that applies it to a batch."""

from collections.abc import Callable, Sequence
from typing import Any

import regex

from eros.extraction.entity import Entity
from eros.extraction.matching import distinct, supports
from eros.extraction.words import STOP, words
from eros.rewards.rouge import rouge, tokens

Entities = list[list[Entity]]
Scores = list[float | None]

_LIST_WORDS = {"and", "or", "the", STOP}
_NAME_WORD = regex.compile(r"\b\p{Lu}[\p{L}\p{N}]+")
_SENTENCE_END = regex.compile(r"""[.!?]["'”’)]*\s|[\n。！？]""")


def conciseness_score(length: int, target: int) -> float:
    """1 − |len(G) − len(R)| / max(len(G), len(R))."""
    return 1 - abs(length - target) / max(length, target, 1)


def entity_score(correct: float, incorrect: int, total: int, beta: float) -> float:
    """(correct − β·incorrect) / max(1, the reference's entity count)."""
    return (correct - beta * incorrect) / max(1, total)


def share_supported(entities: Sequence[Entity], text: str) -> float | None:
    """The share of the distinct entities that `text` supports, or None when there are none."""
    entities = distinct(entities)
    return sum(supports(text, entity) for entity in entities) / len(entities) if entities else None


def prose(summary: str, mentions: list[Entity], source_entities: list[Entity]) -> float:
    """1 for a sentence, falling to 0 for a bare list of names, which would else earn full entity rewards.

    One distinct ordinary word for every two mentions is enough for 1. The source's names are not ordinary
    words, because a tagger misses some of them in a list.
    """
    names = {word for entity in mentions + source_entities for word in words(entity.text)}
    ordinary = set(words(summary)) - names - _LIST_WORDS
    return min(1.0, 2 * len(ordinary) / max(1, len(mentions)))


def is_repeat(summary: str, mention: Entity) -> bool:
    """Whether its sentence has had all its capitalized words before it, or it has one of them twice."""
    own, before = _NAME_WORD.findall(mention.text), _SENTENCE_END.split(summary[: mention.start])[-1]
    return bool(own) and (len(set(own)) < len(own) or set(own) <= set(_NAME_WORD.findall(before)))


def rouge_l(completions: list[str], references: list[str], **kwargs: Any) -> Scores:
    """ROUGE-L F1 against the reference."""
    return [rouge("rougeL", *pair) for pair in zip(completions, references, strict=True)]


def conciseness(target_words: int | None = None) -> Callable[..., Scores]:
    """Closeness in words to the reference's length or, needing no reference, to `target_words`."""
    if target_words is not None and target_words < 1:
        raise ValueError("target_words must be at least 1")

    def to_reference(completions: list[str], references: list[str], **kwargs: Any) -> Scores:
        pairs = zip(completions, references, strict=True)
        return [conciseness_score(len(tokens(summary)), len(tokens(reference))) for summary, reference in pairs]

    def to_target(completions: list[str], **kwargs: Any) -> Scores:
        return [conciseness_score(len(tokens(summary)), target_words or 0) for summary in completions]

    return to_reference if target_words is None else to_target


def entity(
    prompts: list[str],
    completions: list[str],
    references: list[str],
    source_entities: Entities,
    reference_entities: Entities,
    completion_entities: Entities,
    beta: float = 0.2,
    supported_only: bool = True,
    **kwargs: Any,
) -> Scores:
    """Recall of the reference's entities, less β for each other entity.

    With `supported_only`, a reference entity that the source lacks is neither wanted nor correct. Without it
    this is the EROS authors' form.
    """
    scores: Scores = []
    for row, summary in enumerate(completions):
        truth = [references[row], prompts[row]] if supported_only else [references[row]]
        wanted = [e for e in distinct(reference_entities[row]) if all(supports(text, e) for text in truth)]
        correct = sum(supports(summary, e) for e in wanted)
        incorrect = sum(not all(supports(text, e) for text in truth) for e in distinct(completion_entities[row]))
        earned = correct * prose(summary, completion_entities[row], source_entities[row])
        scores.append(entity_score(earned, incorrect, len(wanted), beta))
    return scores


def src_p(
    prompts: list[str], completions: list[str], source_entities: Entities, completion_entities: Entities, **kwargs: Any
) -> Scores:
    """The share of the summary's entities that the source supports. A summary without any earns 0."""
    rows = zip(prompts, completions, source_entities, completion_entities, strict=True)
    return [
        (share_supported(mentions, source) or 0.0) * prose(summary, mentions, in_source)
        for source, summary, in_source, mentions in rows
    ]


def repetition(completions: list[str], completion_entities: Entities, **kwargs: Any) -> Scores:
    """Minus the share of mentions that repeat a name within a sentence. To src_p, "Acme beat Acme" is flawless."""
    rows = zip(completions, completion_entities, strict=True)
    return [-sum(is_repeat(summary, m) for m in mentions) / max(1, len(mentions)) for summary, mentions in rows]


BUILTIN: dict[str, Callable[..., Any]] = {
    "rouge_l": rouge_l,
    "conciseness": conciseness,
    "entity": entity,
    "src_p": src_p,
    "repetition": repetition,
}
