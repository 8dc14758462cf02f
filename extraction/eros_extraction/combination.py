"""Combines several taggers into one, and limits each to some of its labels."""

from collections.abc import Iterator, Sequence

from eros_extraction.entity import Entity, Extractor

_PRONOUNS = set(
    "i me my mine we us our ours ourselves you your yours yourself yourselves he him his she her hers it its itself "
    "they them their theirs themselves".split()
)
_ACRONYMS = {"US", "IT"}


class Combination(Extractor):
    """Keeps the earlier tagger's span where two overlap, unless it is a pronoun. An empty set allows every label."""

    _takes_full_texts = True

    def __init__(self, spec: str, parts: Sequence[tuple[Extractor, set[str]]], pronouns: bool) -> None:
        self.spec = spec
        self.parts = parts
        self.pronouns = pronouns
        known = [labels or tagger.labels for tagger, labels in parts]
        self.labels = {label for labels in known for label in labels} if all(known) else set()
        self.cased = any(tagger.cased for tagger, _ in parts)
        self.languages = {language for tagger, _ in parts for language in tagger.languages}
        self.fingerprint = repr([pronouns, *((tagger.fingerprint, sorted(labels)) for tagger, labels in parts)])

    def with_pronouns(self) -> Extractor:
        return Combination(self.spec, self.parts, pronouns=True)

    def kept(self, entities: list[Entity]) -> list[Entity]:
        return [entity for entity in entities if self.pronouns or not is_pronoun(entity.text)]

    def tag(self, pieces: list[str]) -> Iterator[list[tuple[int, int, str]]]:
        for tagged in zip(*(tagger(pieces) for tagger, _ in self.parts), strict=True):
            wanted = [
                (is_pronoun(entity.text), entity.start, entity.end, entity.label)
                for entities, (_, labels) in zip(tagged, self.parts, strict=True)
                for entity in entities
                if not labels or entity.label in labels
            ]
            kept = []
            taken = set[int]()
            for _, start, end, label in sorted(wanted, key=lambda span: span[0]):
                if taken.isdisjoint(range(start, end)):
                    taken.update(range(start, end))
                    kept.append((start, end, label))
            yield sorted(kept)


def is_pronoun(text: str) -> bool:
    return text.casefold() in _PRONOUNS and text not in _ACRONYMS
