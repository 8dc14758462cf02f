"""Entities from a list of terms: one a line, with an optional label after a tab."""

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path

from eros_extraction.entity import Extractor
from eros_extraction.errors import ErosError
from eros_extraction.text import read_text
from eros_extraction.words import scan, words

DEFAULT_LABEL = "TERM"
# A term can hold a comma, as "Acme, Inc." and "1,3-butadiene" do. So a comma or a semicolon counts only right before a
# word in capitals, or between quoted cells.
_BEFORE_LABEL = re.compile(r'\s*\t\s*|[,;](?="?[A-Z][A-Z_]+"?$)|(?<=")[,;](?=")')


class TermTagger(Extractor):
    """Finds each term as whole words, whatever their case, as the matching rule does."""

    _whole_texts = True

    def __init__(self, name: str) -> None:
        self.spec = f"terms:{name}"
        self.terms = _read_terms(Path(name).expanduser())
        self.labels = set(self.terms.values())
        self.fingerprint = f"terms {hashlib.sha256(repr(self.terms).encode()).hexdigest()}"
        self._lengths = sorted({len(term) for term in self.terms})
        self._first_words = {term[0] for term in self.terms}

    def tag(self, pieces: list[str]) -> Iterator[list[tuple[int, int, str]]]:
        for text in pieces:
            found = list(scan(text))
            keys = tuple(word for word, _, _ in found)
            yield [
                (found[at][1], found[at + length - 1][2], label)
                for at, word in enumerate(keys)
                if word in self._first_words
                for length in self._lengths
                if at + length <= len(keys) and (label := self.terms.get(keys[at : at + length]))
            ]


def _read_terms(path: Path) -> dict[tuple[str, ...], str]:
    terms: dict[tuple[str, ...], str] = {}
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if not (cells := line.strip().rstrip(",;")):
            continue
        term, *labels = (cell.strip('"') for cell in _BEFORE_LABEL.split(cells))
        if not words(term) or len(labels) > 1:
            raise ErosError(f"{path}, line {number}: found {line!r:.60}. Write a term, or a term, a tab and its label.")
        label = "".join(labels) or DEFAULT_LABEL
        if (earlier := terms.setdefault(words(term), label)) != label:
            raise ErosError(f"{path}, line {number}: {term!r} has the label {earlier!r} already. Keep one.")
    if not terms:
        raise ErosError(f"{path}: it holds no terms. Write one a line.")
    return terms
