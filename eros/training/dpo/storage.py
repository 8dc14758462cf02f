"""The pairs that a run trains on. Each checkpoint holds them, so a resumed run samples and scores nothing again."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from eros.data.preparation import Prepared
from eros_extraction.errors import ErosError, first_line
from eros_extraction.versioned import read_versioned, write_versioned

STATE_FILE = "dpo_pairs.json"
FORMAT_VERSION = 2
"""In 1, the reference model read a mixture head's copies as mean embeddings, and speakers were no candidates."""
CANDIDATES = "extractor or max_source_length"


@dataclass(frozen=True)
class Pair:
    row: int
    """Its document's place in the training data."""
    chosen: list[int]
    rejected: list[int]
    """Both are actions: tokens and copies."""
    reference: list[float]
    """Their log-probabilities under the starting model. Empty for a chat model, as TRL computes them."""


def candidates_fingerprint(documents: Iterable[Prepared]) -> str:
    """A copy is an index into its document's candidates, so pairs hold only while those and its length stay."""
    content = hashlib.sha256()
    for row in documents:
        content.update(json.dumps([len(row.source.ids), *row.source.names]).encode())
    return content.hexdigest()[:16]


def save_pairs(folder: Path, pairs: Sequence[Pair], origin: dict[str, str]) -> None:
    write_versioned(folder / STATE_FILE, FORMAT_VERSION, {"origin": origin, "pairs": list(map(asdict, pairs))})


def is_outdated(folder: Path) -> bool:
    """Whether the pairs there, which `load_pairs` has read, are of an earlier format."""
    return json.loads((folder / STATE_FILE).read_bytes())["format_version"] < FORMAT_VERSION


def load_pairs(folder: Path, origin: dict[str, str]) -> list[Pair]:
    """`origin` tells apart, by option, what the pairs were made from. Raises ErosError if theirs was another."""
    try:
        stored = read_versioned(folder / STATE_FILE, FORMAT_VERSION)
        pairs = [Pair(**pair) for pair in stored["pairs"]]
        changed = [name for name, value in origin.items() if stored["origin"][name] != value]
    except ErosError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ErosError(
            f"{folder}: DPO cannot resume from it ({first_line(error)}). Name a whole DPO checkpoint."
        ) from error
    if changed:
        raise ErosError(
            f"{folder}: its pairs were made with another {' and '.join(changed)}. Give what its run_config.yaml names, "
            "or start a new run with it as model_name_or_path."
        )
    return pairs
