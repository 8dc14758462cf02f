"""Feeds the readers damaged files. Each must give text or an ErosError, quickly.

    python tests/fuzz.py --minutes 10 [FILE ...]

Files, told apart by their endings, join the built-in samples. An input that fails is written to the working
folder as fuzz-SEED.KIND.
"""

import argparse
import logging
import random
import time
import traceback
from contextlib import suppress
from itertools import count
from pathlib import Path

from eros.data.columns import Columns
from eros.data.documents.files import document_of, kind_by_content, kind_by_name
from eros.data.examples import examples_of
from eros.data.tables import TABLE_FORMATS, parse_table
from eros_extraction.errors import ErosError

SLOW_SECONDS = 5
SAMPLES = [
    (
        "html",
        b"<!doctype html><nav><a href=#a>A</a></nav><main><h1>T</h1><p hidden>x<sup>1</sup><form><p>y</form><pre>a\nb",
    ),
    (
        "html",
        b"<div hidden><p>Text.</p><ul><li><a>1</a></ul><table><tr><td rowspan=2>a<td><p>b<tr><td colspan=3></table>",
    ),
    (
        "markdown",
        b"---\ntitle: a\n---\n# T\n\n- a\n  - *b* [c](d) <b>e</b>\n\n| a | b |\n|---|---|\n| c | ~~d~~ |\n> f",
    ),
    ("vtt", b"WEBVTT\n\n1\n00:00:01.000 --> 00:00:02.000\n<v A>b &amp; c</v>\n"),
    ("eml", b"Subject: a\nContent-Type: text/html; charset=utf-8\nContent-Transfer-Encoding: base64\n\nPGI+YQ==\n"),
    ("csv", b'Title\nid,document,summary\n1,"a, ""b""\nc",d\n2,e,f\n'),
    ("tsv", b'id\tdocument\tsummary\n1\t"a\td\n2\te"\tf\n'),
    ("jsonl", b'{"id": 1, "document": ["a"], "summary": "b"}\n{"document": [{"role": "user", "content": "c"}]}\n'),
    ("json", b'{"columns": ["document", "summary"], "data": [["a", "b"], ["c", null]]}'),
    ("json", b'{"document": {"0": "a"}, "summary": {"0": "b"}}'),
]
_MARKS = [
    *(bytes([mark]) for mark in b'"\n\t,;<>[]{}:_*`|&\\\0\xff '),
    b"<!--",
    b"</",
    b"null",
    b"\\ud800",
    b"\xff\xfe",
]


def damaged(data: bytes, rng: random.Random) -> bytes:
    for _ in range(rng.randint(1, 4)):
        start = rng.randrange(len(data) + 1)
        end = start + rng.choice([0, 1, 4, 30])
        new = rng.choice([b"", rng.randbytes(1), rng.choice(_MARKS), data[start:end], data[-end:][:20]])
        data = data[:start] + new * rng.choice([1, 1, 1, 2, 600]) + data[end:]
    return data


def read(kind: str, data: bytes) -> list[str]:
    """The documents, or none if it is refused."""
    kind_by_content(data)
    with suppress(ErosError):
        if f".{kind}" not in TABLE_FORMATS:
            return [document_of(data, kind, "a").document]
        return [row.document for row in examples_of(parse_table(data, f".{kind}", "a", Columns()), Columns())]
    return []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", type=Path, nargs="*")
    parser.add_argument("--minutes", type=float, default=10)
    args = parser.parse_args()
    logging.getLogger("eros").setLevel(logging.ERROR)
    samples = SAMPLES + [(kind_by_name(path) or "text", path.read_bytes()) for path in args.files]
    end, failures = time.monotonic() + 60 * args.minutes, 0
    for seed in count():
        rng, began = random.Random(seed), time.process_time()
        kind, data = rng.choice(samples)
        try:
            read(kind, data := damaged(data, rng))
            if time.process_time() - began > SLOW_SECONDS:
                raise TimeoutError(f"more than {SLOW_SECONDS} seconds")
        except Exception:
            failures += 1
            Path(f"fuzz-{seed}.{kind}").write_bytes(data)
            traceback.print_exc()
        if time.monotonic() > end:
            print(f"{seed + 1} inputs, {failures} failures")
            raise SystemExit(bool(failures))


if __name__ == "__main__":
    main()
