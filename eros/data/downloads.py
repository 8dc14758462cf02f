"""Downloads PD-Sum from its authors' repository. It states no license, so eros never ships it."""

import hashlib
import http.client
import urllib.request
from pathlib import Path

from eros.data.files import check_writable, replacing
from eros.terminal import log
from eros_extraction.errors import ErosError, first_line

COMMIT = "421fe4beb23297190e815d77507148e52321d02e"
BASE_URL = f"https://raw.githubusercontent.com/joykirat18/EROS/{COMMIT}"
CREDIT = (
    'PD-Sum is by Singh, Fazili, Jain and Akhtar, "EROS: Entity-Driven Controlled Policy Document Summarization", '
    "LREC-COLING 2024, and their annotators: https://github.com/joykirat18/EROS. They state no license, so ask them "
    "before you pass it on."
)
FILES = {
    "train.csv": ("Evaluate/summarizationDataset/train.csv", "d904caf6b78af0e3c2e055f7c3bb6cafb13ea243"),
    "test.csv": ("Evaluate/summarizationDataset/test.csv", "d5cd4e35663f1a836416ababa6dfa7ee05916489"),
    "spans/train.json": ("EROS/data/fepd-sentence/spanner.train", "91f42373386f2642cd9cb7e527427036a8dd8d47"),
    "spans/validation.json": ("EROS/data/fepd-sentence/spanner.dev", "8948c09e3ad9cf2fbb4419680fe92929de845184"),
    "spans/test.json": ("EROS/data/fepd-sentence/spanner.test", "fccdeedadc8ef448e7d1a8744d78781bb503343a"),
}
"""From our name for each file to its path in the repository and its git blob SHA-1."""

_TIMEOUT_SECONDS = 60
_MAX_BYTES = 100 * 2**20  # GitHub holds no larger file.


def blob_sha1(data: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data)).hexdigest()


def fetch_pd_sum(folder: Path, base_url: str = BASE_URL) -> list[Path]:
    """The files appear in `folder` only once all are downloaded and verified. Those already there are kept."""
    missing = [name for name in FILES if not (folder / name).exists()]
    for name, (_, sha1) in FILES.items():
        check_writable(folder / name)
        if name not in missing and blob_sha1((folder / name).read_bytes()) != sha1:
            raise ErosError(f"{folder / name} is there already, and is not the authors' file. Name another folder.")
    downloads = {name: download(base_url, *FILES[name]) for name in missing}
    for name, data in downloads.items():
        with replacing(folder / name) as scratch:
            scratch.write_bytes(data)
    return [folder / name for name in FILES]


def download(base_url: str, path: str, sha1: str | None = None) -> bytes:
    url = f"{base_url.rstrip('/')}/{path}"
    log.info(f"Downloading {path}")
    try:
        with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
            data = response.read(_MAX_BYTES)
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise ErosError(
            f"{url}: cannot download it ({first_line(error)}), so nothing was written. "
            "Check the connection, or name a mirror with --base-url."
        ) from error
    if sha1 and blob_sha1(data) != sha1:
        raise ErosError(
            f"{url}: the download was cut off or is another file (git blob {blob_sha1(data)}, not {sha1}), "
            "so nothing was written. Try again, or check the mirror or proxy."
        )
    return data
