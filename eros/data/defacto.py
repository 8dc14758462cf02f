"""Downloads DeFacto, summaries of XSum articles that people labeled and corrected, as rows for a checker."""

import json
from pathlib import Path
from typing import Any

from eros.data.downloads import download
from eros.data.files import check_writable
from eros.data.tables import write_table
from eros_extraction.errors import ErosError, first_line

BASE_URL = "https://raw.githubusercontent.com/microsoft/DeFacto/main"
CREDIT = (
    'DeFacto is by Liu et al., "On Improving Summarization Factual Consistency from Natural Language Feedback", ACL '
    "2023, and their annotators: https://github.com/microsoft/DeFacto (MIT). Its articles are XSum's, from the BBC."
)
_SPLITS = {"train": "train", "validation": "val", "test": "test"}


def fetch_defacto(folder: Path, base_url: str = BASE_URL) -> list[Path]:
    """Nothing is written until every split has been downloaded and read."""
    paths = {split: folder / f"{split}.jsonl" for split in _SPLITS}
    for path in paths.values():
        check_writable(path)
        if path.exists():
            raise ErosError(f"{path} is there already. Name another folder.")
    tables = {split: _rows(download(base_url, f"data/{name}.jsonl"), split) for split, name in _SPLITS.items()}
    for split, rows in tables.items():
        write_table(paths[split], list(rows[0]), rows)
    return list(paths.values())


def _rows(data: bytes, split: str) -> list[dict[str, Any]]:
    try:
        return [
            {
                "id": f"defacto-{split}-{at}",
                "document": row["article"],
                "summary": row["abstract"],
                "prediction": row["candidate"],
                "faithful": not row["has_error"],
                "correction": row["feedback"]["summary"] if row["has_error"] else None,
            }
            for at, row in enumerate(map(json.loads, data.strip().split(b"\n")))
        ]
    except (ValueError, KeyError, TypeError) as error:
        raise ErosError(
            f"DeFacto's {split} file was cut off, or has another form ({type(error).__name__}: {first_line(error)}), "
            "so nothing was written. Try again, or name a mirror with --base-url."
        ) from error
