"""Finds entities from a file of terms, one on each line, with an optional label after a tab."""

import hashlib
import logging
import re
from collections.abc import Iterator
from pathlib import Path

from eros_extraction.entity import Extractor
from eros_extraction.errors import ErosError
from eros_extraction.separators import normalize_separators
from eros_extraction.text import read_text
from eros_extraction.words import scan, words

DEFAULT_LABEL = "TERM"
# A term can hold a comma, as "Acme, Inc." and "1,3-butadiene" do. So a comma or a semicolon counts only right before a
# word in capitals, or between quoted cells.
_BEFORE_LABEL = re.compile(r'\s*\t\s*|[,;](?="?[A-Z][A-Z_]+"?$)|(?<=")[,;](?=")')
_LISTED = re.compile(r"(?:;|(?<!\d),|,(?!\d))(?!\s*(?:Inc|Ltd|LLC|LLP|PLC|Co|Corp|Jr|Sr|(?:[A-Z]\.){2})(?![a-z]))")
"""Matches a comma or semicolon that more likely separates two cells than belongs to a term."""
_COMMENT = re.compile(r"#+ ")
_TITLE = re.compile(r'.*:|"?(?:terms?|names?|text|entity|entities|keywords?|pattern)"?(?:\s*[\t,;].*)?', re.IGNORECASE)

log = logging.getLogger("eros")


class TermTagger(Extractor):
    """Finds each term as whole words, whatever their case, as the matching rule does."""

    _takes_full_texts = True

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
            spans = []
            for at, word in enumerate(keys):
                for length in self._lengths if word in self._first_words else ():
                    if at + length <= len(keys) and (label := self.terms.get(keys[at : at + length])):
                        spans.append((found[at][1], found[at + length - 1][2], label))
            yield spans


def _read_terms(path: Path) -> dict[tuple[str, ...], str]:
    written = map(normalize_separators, read_text(path).split("\n"))
    lines = [(number, line.strip().rstrip(",;")) for number, line in enumerate(written, start=1)]
    lines = _below_title(path, [(number, line) for number, line in lines if line and not _COMMENT.match(line)])
    rows = {number: _BEFORE_LABEL.split(line) for number, line in lines}
    listing = [number for number, cells in rows.items() if len(cells) == 1 and _LISTED.search(cells[0])]
    terms: dict[tuple[str, ...], str] = {}
    for number, line in lines:
        term, *labels = (cell.strip('"') for cell in rows[number])
        in_columns = number in listing and (2 * len(listing) >= len(lines) or len(_LISTED.findall(term)) > 1)
        if not words(term) or len(labels) > 1 or (in_columns and not line.startswith('"')):
            raise ErosError(
                f"{path}, line {number}: found {line!r:.60}. Write a term, or a term, a tab and its label. "
                "Put double quotes around a term with a comma."
            )
        label = "".join(labels) or DEFAULT_LABEL
        if (earlier := terms.setdefault(words(term), label)) != label:
            raise ErosError(f"{path}, line {number}: {term!r} has the label {earlier!r} already. Keep one.")
    if not terms:
        raise ErosError(f"{path}: it holds no terms. Write one a line.")
    return terms


def _below_title(path: Path, lines: list[tuple[int, str]]) -> list[tuple[int, str]]:
    """Drop a first line that names columns, ends in a colon, or is the only unlabeled line and has several words."""
    unlabeled = [line for _, line in lines if len(_BEFORE_LABEL.split(line)) == 1]
    if len(lines) < 2 or not (_TITLE.fullmatch(first := lines[0][1]) or (unlabeled == [first] and " " in first)):
        return lines
    log.warning(f"{path}, line {lines[0][0]}: {lines[0][1]!r:.60} is taken for a title. If it is a term, move it down.")
    return lines[1:]
