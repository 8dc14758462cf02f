"""Downloads data sets from their authors' repositories. eros ships none of them."""

import hashlib
import http.client
import json
import urllib.request
from pathlib import Path
from typing import Any

from eros.data.files import check_writable, replacing
from eros.data.tables import write_table
from eros.terminal import log
from eros_extraction.errors import ErosError, as_eros_error

PD_SUM_URL = "https://raw.githubusercontent.com/joykirat18/EROS/421fe4beb23297190e815d77507148e52321d02e"
DEFACTO_URL = "https://raw.githubusercontent.com/microsoft/DeFacto/main"
CREDITS = {
    "pd-sum": 'PD-Sum is by Singh, Fazili, Jain and Akhtar, "EROS: Entity-Driven Controlled Policy Document '
    'Summarization", LREC-COLING 2024, and their annotators: https://github.com/joykirat18/EROS. They state no '
    "license, so ask them before you pass it on.",
    "defacto": 'DeFacto is by Liu et al., "On Improving Summarization Factual Consistency from Natural Language '
    'Feedback", ACL 2023, and their annotators: https://github.com/microsoft/DeFacto (MIT). Its articles are '
    "XSum's, from the BBC.",
}
PD_SUM_FILES = {
    "train.csv": ("Evaluate/summarizationDataset/train.csv", "d904caf6b78af0e3c2e055f7c3bb6cafb13ea243"),
    "test.csv": ("Evaluate/summarizationDataset/test.csv", "d5cd4e35663f1a836416ababa6dfa7ee05916489"),
    "spans/train.json": ("EROS/data/fepd-sentence/spanner.train", "91f42373386f2642cd9cb7e527427036a8dd8d47"),
    "spans/validation.json": ("EROS/data/fepd-sentence/spanner.dev", "8948c09e3ad9cf2fbb4419680fe92929de845184"),
    "spans/test.json": ("EROS/data/fepd-sentence/spanner.test", "fccdeedadc8ef448e7d1a8744d78781bb503343a"),
}
"""Maps our name for each file to its path in the repository and its git blob SHA-1."""
_DEFACTO_SPLITS = {"train": "train", "validation": "val", "test": "test"}
_TIMEOUT_SECONDS = 60
_MAX_BYTES = 100 * 2**20  # GitHub holds no larger file.


def fetch_pd_sum(folder: Path, base_url: str | None) -> list[Path]:
    """Download the files of PD-Sum that `folder` lacks. None is written until all of them are verified."""
    for name, (_, sha1) in PD_SUM_FILES.items():
        check_writable(folder / name)
        if (folder / name).exists() and _blob_sha1((folder / name).read_bytes()) != sha1:
            raise ErosError(f"{folder / name} is there already, and is not the authors' file. Name another folder.")
    missing = [name for name in PD_SUM_FILES if not (folder / name).exists()]
    downloads = {name: _download(base_url or PD_SUM_URL, *PD_SUM_FILES[name]) for name in missing}
    for name, data in downloads.items():
        with replacing(folder / name) as scratch:
            scratch.write_bytes(data)
    return [folder / name for name in PD_SUM_FILES]


def fetch_defacto(folder: Path, base_url: str | None) -> list[Path]:
    """Download DeFacto's labeled summaries as rows for a checker. Nothing is written until every split is read."""
    paths = {split: folder / f"{split}.jsonl" for split in _DEFACTO_SPLITS}
    for path in paths.values():
        check_writable(path)
        if path.exists():
            raise ErosError(f"{path} is there already. Name another folder.")
    tables = {split: _defacto_rows(base_url or DEFACTO_URL, split) for split in paths}
    for split, rows in tables.items():
        write_table(paths[split], list(rows[0]), rows)
    return list(paths.values())


def _defacto_rows(base_url: str, split: str) -> list[dict[str, Any]]:
    lines = _download(base_url, f"data/{_DEFACTO_SPLITS[split]}.jsonl").strip().split(b"\n")
    problem = f"DeFacto's {split} file was cut off, or has another form, so nothing was written"
    with as_eros_error(problem, "Try again, or name a mirror with --base-url.", ValueError, KeyError, TypeError):
        return [
            {
                "id": f"defacto-{split}-{at}",
                "document": row["article"],
                "summary": row["abstract"],
                "prediction": row["candidate"],
                "faithful": not row["has_error"],
                "correction": row["feedback"]["summary"] if row["has_error"] else None,
            }
            for at, row in enumerate(map(json.loads, lines))
        ]


def _download(base_url: str, path: str, sha1: str | None = None) -> bytes:
    url = f"{base_url.rstrip('/')}/{path}"
    log.info(f"Downloading {path}")
    advice = "Nothing was written. Check the connection, or name a mirror with --base-url."
    with (
        as_eros_error(f"{url}: cannot download it", advice, OSError, ValueError, http.client.HTTPException),
        urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response,
    ):
        data = response.read(_MAX_BYTES)
    if sha1 and _blob_sha1(data) != sha1:
        raise ErosError(
            f"{url}: the download was cut off or is another file (git blob {_blob_sha1(data)}, not {sha1}), "
            "so nothing was written. Try again, or check the mirror or proxy."
        )
    return data


def _blob_sha1(data: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data)).hexdigest()
