"""Chooses from a table which model stage one starts from, and how that model reads the documents."""

from itertools import islice, pairwise
from statistics import fmean, median
from typing import Any

from eros.data.columns import Columns
from eros.data.tables import Table
from eros.terminal import log
from eros.training.setup import Setup
from eros_extraction.speakers import turns
from eros_rewards.checks.density import density
from eros_rewards.rouge import tokens

TRANSCRIPT_MODEL = "google/flan-t5-large"
FOR_TRANSCRIPTS = {
    "source_prefix": "Summarize this dialogue: ",
    "max_source_length": 2048,
    "generation_num_beams": 4,
    "generation_no_repeat_ngram_size": 6,  # Without blocking, a beam that loops runs on to the length limit.
}
_ROWS_MEASURED = 200
_MOST_LOST = 0.05
"""Documents are cut at the model's limit only if the references lose at most this share of their quoted word pairs."""
_QUOTING_DENSITY = 8
_LONGEST_READ = 4096
_FOR_PICKING = {"pick_ratio": 1.5, "generation_num_beams": 1, "generation_no_repeat_ngram_size": 0}
"""Documents such as policies repeat their phrases, and n-gram blocking makes the model invent other endings."""


def has_transcripts(table: Table, columns: Columns) -> bool:
    """Tell whether most of the table's first documents consist of speakers' turns."""
    column = columns.match("document", table.header) or ""
    return fmean(bool(turns(str(row.get(column)))) for _, row in islice(table.rows, _ROWS_MEASURED)) > 0.5


def reading_options(setup: Setup) -> dict[str, Any]:
    """If references draw on text beyond the model's limit, pick sentences where they quote, and else read further."""
    limit = setup.model.settings.max_source_length
    rows = list(islice(setup.examples, _ROWS_MEASURED))
    quoted = lost = longest = 0
    for row in rows:
        offsets = setup.model.vocabulary.tokenize(row.document)[1]
        longest = max(longest, len(offsets))
        end = offsets[limit][0] if len(offsets) > limit else None
        pairs = set(pairwise(tokens(row.summary))).intersection(pairwise(tokens(row.document)))
        quoted += len(pairs)
        lost += len(pairs.difference(pairwise(tokens(row.document[:end]))))
    if lost <= _MOST_LOST * quoted:
        return {}
    why = f"{lost / quoted:.0%} of what the references quote lies beyond the first {limit} tokens"
    if median(density(row.summary, row.document) or 0 for row in rows) >= _QUOTING_DENSITY:
        log.info(f"{why}, so the model learns to pick sentences from all of a document. `--pick_ratio 0` cuts instead.")
        return _FOR_PICKING
    length = max(limit, min(longest + setup.model.vocabulary.frame_length(setup.model.reading.prefix), _LONGEST_READ))
    log.info(f"{why}, so the model reads {length} tokens. `--max_source_length` sets another limit.")
    return {"max_source_length": length}
