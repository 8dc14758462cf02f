"""The entity record, and the interface that every tagger implements."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import regex

PIECE_CHARS = 10_000
MARGIN_CHARS = 300
_SPACE = regex.compile(r"\s")


@dataclass(frozen=True, slots=True)
class Entity:
    """A tagged span. `text` is always `document[start:end]`."""

    text: str
    label: str
    start: int
    end: int


class Extractor(ABC):
    """Finds entities in texts of any length. A subclass tags pieces of bounded length."""

    spec: str
    """The name that loads this extractor, such as `spacy:en_core_web_sm`."""

    fingerprint: str
    """Changes whenever the output could: the key of the entity cache."""

    labels: set[str]

    cased: bool = False
    """Whether it finds names by their capitals."""

    @abstractmethod
    def tag(self, pieces: list[str]) -> Iterator[list[tuple[int, int, str]]]:
        """Yield the `(start, end, label)` spans of each piece, in text order."""

    def with_pronouns(self) -> "Extractor":
        """The same, but for leaving out "we" and "you". Tagging once with that serves both, through `kept`."""
        return self

    def kept(self, entities: list[Entity]) -> list[Entity]:
        """Those of the entities of `with_pronouns()` that this extractor gives."""
        return entities

    def __call__(self, texts: Sequence[str]) -> list[list[Entity]]:
        """The entities of each text, in text order and without overlaps."""
        cores = [(row, start, end) for row, text in enumerate(texts) for start, end in _cores(text)]
        pieces = [texts[row][max(0, start - MARGIN_CHARS) : end + MARGIN_CHARS] for row, start, end in cores]
        found: list[list[Entity]] = [[] for _ in texts]
        for (row, core_start, core_end), spans in zip(cores, self.tag(pieces), strict=True):
            shift = max(0, core_start - MARGIN_CHARS)
            for start, end, label in spans:
                entity = trimmed(texts[row], start + shift, end + shift, label)
                free_from = max(core_start, found[row][-1].end if found[row] else 0)
                # Margins give context, and let a name run past the core. It belongs to the core it starts in.
                if entity.text and free_from <= entity.start < core_end:
                    found[row].append(entity)
        return list(map(self.kept, found))


def folder_stamp(name: str) -> str:
    """Sizes and times of a local model's files, so that retraining it in place changes its fingerprint."""
    files = sorted(path for path in Path(name).rglob("*") if path.is_file())
    return ";".join(f"{path.name},{path.stat().st_size},{path.stat().st_mtime_ns}" for path in files)


def _cores(text: str) -> Iterator[tuple[int, int]]:
    start = 0
    while start < len(text):
        end = start + PIECE_CHARS
        space = _SPACE.search(text, end, end + MARGIN_CHARS)
        end = space.start() if space else end
        yield start, end
        start = end


def trimmed(text: str, start: int, end: int, label: str) -> Entity:
    span = text[start:end]
    start += len(span) - len(span.lstrip())
    return Entity(span.strip(), label, start, start + len(span.strip()))
