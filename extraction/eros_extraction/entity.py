"""Defines the entity record, and the interface that every extractor implements."""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import regex

from eros_extraction.sentences import Span, stripped
from eros_extraction.separators import normalize_separators

PIECE_CHARS = 10_000
MARGIN_CHARS = 300
_SPACE = regex.compile(r"\s")


@dataclass(frozen=True, slots=True)
class Entity:
    """Holds a tagged span. `text` is always `document[start:end]`."""

    text: str
    label: str
    start: int
    end: int


class Extractor(ABC):
    """Finds entities in texts of any length. A subclass implements `tag`, which gets pieces of bounded length."""

    labels: Set[str] = frozenset()
    """The extractor can give these labels. The set is empty if they are not known beforehand."""

    cased: bool = False
    """A cased extractor finds names by their capitals."""

    languages: Set[str] = frozenset()
    """The extractor was made for the languages with these ISO 639 codes. The set is empty if it does not say."""

    _takes_full_texts = False

    @cached_property
    def spec(self) -> str:
        """Return the name that loads this extractor, such as `spacy:en_core_web_sm`. A `python:` name loads nothing."""
        return f"python:{type(self).__name__}"

    @cached_property
    def fingerprint(self) -> str:
        """Return the key of the entity cache. By default it is random, so no run reuses another's entities."""
        return uuid.uuid4().hex

    @abstractmethod
    def tag(self, pieces: list[str]) -> Iterable[list[tuple[int, int, str]]]:
        """Yield the `(start, end, label)` spans of each piece."""

    def with_pronouns(self) -> "Extractor":
        """Return a version that keeps pronouns such as "we". The cache stores that version's entities."""
        return self

    def kept(self, entities: list[Entity]) -> list[Entity]:
        """Filter the entities of `with_pronouns()` down to what this extractor gives."""
        return entities

    def __call__(self, texts: Sequence[str]) -> list[list[Entity]]:
        """Return each text's entities in order. Of two that overlap, the earlier stays, and then the longer."""
        plain = list(map(normalize_separators, texts))
        cores = [(row, *core) for row, text in enumerate(plain) for core in _cores(text, self._takes_full_texts)]
        pieces = [plain[row][max(0, start - MARGIN_CHARS) : end + MARGIN_CHARS] for row, start, end in cores]
        found: list[list[Entity]] = [[] for _ in texts]
        for (row, core_start, core_end), spans in zip(cores, self.tag(pieces), strict=True):
            shift = max(0, core_start - MARGIN_CHARS)
            for start, end, label in sorted(spans, key=lambda span: (span[0], -span[1])):
                start, end = stripped(plain[row], start + shift, end + shift)
                entity = Entity(texts[row][start:end], label, start, end)
                free_from = max(core_start, found[row][-1].end if found[row] else 0)
                # Margins give context, and let a name run past a core. A name belongs to the core where it starts.
                if entity.text and free_from <= entity.start < core_end:
                    found[row].append(entity)
        return list(map(self.kept, found))


def folder_stamp(name: str) -> str:
    """List the sizes and times of a local model's files, so that retraining it in place changes its fingerprint."""
    files = sorted(path for path in Path(name).rglob("*") if path.is_file())
    return ";".join(f"{path.name},{path.stat().st_size},{path.stat().st_mtime_ns}" for path in files)


def _cores(text: str, undivided: bool) -> Iterator[Span]:
    """Divide the text at spaces into cores. A piece that is tagged is a core with a margin on each side."""
    start = 0
    while start < len(text):
        end = len(text) if undivided else start + PIECE_CHARS
        space = _SPACE.search(text, end, end + MARGIN_CHARS)
        end = space.start() if space else end
        yield start, end
        start = end


def trimmed(text: str, start: int, end: int, label: str) -> Entity:
    start, end = stripped(text, start, end)
    return Entity(text[start:end], label, start, end)
