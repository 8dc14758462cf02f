import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
import tiny

from eros.data import downloads

# As `git hash-object` gives them.
FILES = {
    "train.csv": ("a/train.csv", "ce013625030ba8dba906f756967f9e9ca394464a"),
    "spans/test.json": ("a/spanner.test", "cc628ccd10742baea8241c5924df992b5c019f71"),
}


@pytest.fixture
def fetch(eros, tmp_path, monkeypatch):
    monkeypatch.setattr(downloads, "PD_SUM_FILES", FILES)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "a").mkdir()
    (tmp_path / "a/train.csv").write_bytes(b"hello\n")
    (tmp_path / "a/spanner.test").write_bytes(b"world\n")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        url = f"http://127.0.0.1:{server.server_port}"
        yield lambda name="pd-sum": eros("data", "fetch", name, tmp_path / "out", "--base-url", url)
        server.shutdown()


def files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_downloads_verifies_and_gives_credit(fetch, tmp_path):
    result = fetch()
    assert files(tmp_path / "out") == {"train.csv": b"hello\n", "spans/test.json": b"world\n"}
    assert "Singh, Fazili, Jain and Akhtar" in result.out
    assert "no license" in result.out
    (tmp_path / "a/train.csv").unlink()
    assert fetch().status == 0, "a file that is there is not downloaded again"


@pytest.mark.parametrize(("content", "message"), [(b"wor", "cut off or is another file"), (None, "404")])
def test_a_wrong_or_missing_download_leaves_nothing(fetch, tmp_path, content, message):
    path = tmp_path / "a/spanner.test"
    path.unlink() if content is None else path.write_bytes(content)
    result = fetch()
    assert result.status == 1
    assert message in result.err.splitlines()[-1]
    assert not (tmp_path / "out").exists()


def test_a_users_own_file_is_never_replaced(fetch, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/train.csv").write_bytes(b"mine")
    assert fetch().status == 1
    assert files(tmp_path / "out") == {"train.csv": b"mine"}


def test_defacto_becomes_rows_for_a_checker_or_nothing_is_written(fetch, tmp_path):
    row = {"article": "a", "abstract": "b", "candidate": "c", "has_error": True, "feedback": {"summary": "d"}}
    (tmp_path / "data").mkdir()
    for name in ("train", "val"):
        tiny.write_jsonl(tmp_path / f"data/{name}.jsonl", [row, row | {"has_error": False, "feedback": None}])
    (tmp_path / "data/test.jsonl").write_text('{"article": "cut o')
    assert "test file was cut off" in fetch("defacto").err and not (tmp_path / "out").exists()
    tiny.write_jsonl(tmp_path / "data/test.jsonl", [row])
    assert "Liu et al." in fetch("defacto").out
    rows = tiny.read_jsonl(tmp_path / "out/validation.jsonl")
    assert [(r["document"], r["prediction"], r["faithful"], r["correction"]) for r in rows] == [
        ("a", "c", False, "d"),
        ("a", "c", True, None),
    ]
    assert "is there already" in fetch("defacto").err
