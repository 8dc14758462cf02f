"""Several taggers as one, each limited to some of its labels."""

from collections.abc import Iterator, Sequence

from extraction.entity import Extractor

_PRONOUNS = set(
    "i me my mine we us our ours ourselves you your yours yourself yourselves he him his she her hers it its itself "
    "they them their theirs themselves".split()
)
_NAMES_ALL_THE_SAME = {"US", "IT"}


class Combination(Extractor):
    """Where spans overlap, the earlier tagger's stays. An empty set of labels means all of them."""

    def __init__(self, spec: str, parts: Sequence[tuple[Extractor, set[str]]], pronouns: bool) -> None:
        self.spec, self.parts, self.pronouns = spec, parts, pronouns
        self.labels = {label for tagger, labels in parts for label in labels or tagger.labels}
        self.fingerprint = repr([pronouns, *((tagger.fingerprint, sorted(labels)) for tagger, labels in parts)])

    def tag(self, pieces: list[str]) -> Iterator[list[tuple[int, int, str]]]:
        for piece, *tagged in zip(pieces, *(tagger.tag(pieces) for tagger, _ in self.parts), strict=True):
            kept, taken = [], set[int]()
            for spans, (_, labels) in zip(tagged, self.parts, strict=True):
                for start, end, label in spans:
                    wanted = (not labels or label in labels) and (self.pronouns or not is_pronoun(piece[start:end]))
                    if wanted and taken.isdisjoint(range(start, end)):
                        taken.update(range(start, end))
                        kept.append((start, end, label))
            yield sorted(kept)


def is_pronoun(text: str) -> bool:
    return text.casefold() in _PRONOUNS and text not in _NAMES_ALL_THE_SAME
