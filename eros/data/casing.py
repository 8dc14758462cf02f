"""Warns of lower-cased documents, in which a tagger that learned from cased text finds few names."""

from collections.abc import Iterable
from itertools import islice

from eros.data.examples import Example
from eros.extraction.entity import Extractor
from eros.terminal import log, some

_ROWS_LOOKED_AT = 1000
_MIN_LETTERS = 200
_LETTERS_PER_CAPITAL = 1000
"""English prose has a capital in every 20 to 100 letters."""


def is_lower_cased(text: str) -> bool:
    """A script without case has neither kind of letter, and so is not."""
    small, capitals = sum(map(str.islower, text[:5000])), sum(map(str.isupper, text[:5000]))
    return small >= _MIN_LETTERS and capitals * _LETTERS_PER_CAPITAL < small


def warn_if_lower_cased(examples: Iterable[Example], extractor: Extractor) -> None:
    looked_at = [(e.origin, is_lower_cased(e.document)) for e in islice(examples, _ROWS_LOOKED_AT * extractor.cased)]
    if lowered := [origin for origin, found in looked_at if found]:
        log.warning(
            f"{len(lowered)} of {'the first ' * (len(looked_at) == _ROWS_LOOKED_AT)}{len(looked_at)} documents are "
            f"in lower case ({some(lowered, 1)}). {extractor.spec} relies on capitals, so it will miss most names, and "
            "entity scores will mislead. Use cased text, or an uncased tagger as --extractor hf:NAME."
        )
