"""Warns of documents in which a tagger finds few names: lower-cased ones, and those in another language."""

from collections import Counter
from collections.abc import Iterable
from itertools import islice

from eros.data.columns import Columns
from eros.data.examples import Example
from eros.data.tables import Table
from eros.terminal import log, some
from eros_extraction.entity import Extractor
from eros_extraction.language import foreign_language

ROWS_LOOKED_AT = 1000
_ROWS_FOR_LANGUAGE = 200
_FOREIGN_SHARE = 0.2
_MIN_LETTERS = 200
_LETTERS_PER_CAPITAL = 1000
"""English prose has a capital in every 20 to 100 letters."""


def is_lower_cased(text: str) -> bool:
    """Tell whether a long text has almost no capitals. Text in a script without case does not count."""
    small = sum(map(str.islower, text[:5000]))
    capitals = sum(map(str.isupper, text[:5000]))
    return small >= _MIN_LETTERS and capitals * _LETTERS_PER_CAPITAL < small


def foreign_language_of(table: Table, columns: Columns) -> str | None:
    """Return the commonest language other than English, if a fifth or more of the table's first documents have one."""
    column = columns.match("document", table.header)
    first = [row for _, row in islice(table.rows, _ROWS_FOR_LANGUAGE)]
    documents = (str(row.get(column) if column else list(row.values())) for row in first)
    languages = Counter(filter(None, map(foreign_language, documents)))
    return languages.most_common(1)[0][0] if languages.total() >= _FOREIGN_SHARE * len(first) else None


def warn_if_tagger_unfit(examples: Iterable[Example], extractor: Extractor) -> None:
    first = list(islice(examples, ROWS_LOOKED_AT))
    languages = ((e.origin, foreign_language(e.document, extractor.languages)) for e in first if extractor.languages)
    if foreign := [f"{origin}: {language}" for origin, language in languages if language]:
        log.warning(
            f"{len(foreign)} of {'the first ' * (len(first) == ROWS_LOOKED_AT)}{len(first)} documents are in a "
            f"language that {extractor.spec} does not know ({some(foreign, 1)}). It will miss their names, so entity "
            "scores and --faithful will mislead. Give an --extractor for that language."
        )
    looked_at = [(e.origin, is_lower_cased(e.document)) for e in first if extractor.cased]
    if lowered := [origin for origin, found in looked_at if found]:
        log.warning(
            f"{len(lowered)} of {'the first ' * (len(looked_at) == ROWS_LOOKED_AT)}{len(looked_at)} documents are "
            f"in lower case ({some(lowered, 1)}). {extractor.spec} relies on capitals, so it will miss most names, and "
            "entity scores will mislead. Use cased text, or an uncased tagger as --extractor hf:NAME."
        )
