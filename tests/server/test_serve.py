"""The server runs on a loopback port: in a thread of this process, and once as the command that it is."""

import json
import re
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import openai
import pytest
import requests
import schemathesis
import tiny
import uvicorn
from hypothesis import HealthCheck, given, settings, strategies

from eros import Summarizer
from eros.cli.main import main
from eros.generation.options import Decoding
from eros.server.schemas import MAX_DOCUMENTS, SummarizeBody
from eros.terminal import log

pytestmark = pytest.mark.xdist_group("server")
DOCUMENTS = [row["document"] for row in tiny.pairs(16)]
SUMMARIES = [row["summary"] for row in tiny.pairs()]
PATHS = ["/summarize", "/check", "/v1/chat/completions"]
CHECKER = f"{tiny.__file__}:by_words"


def until(holds):
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def serve(trained, monkeypatch):
    """Run `eros serve` with some flags, and return its address."""
    servers = []

    def run(app, **options):
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, **options))
        servers.append((server, threading.Thread(target=server.run)))
        servers[-1][1].start()
        until(lambda: server.started)

    def start(*flags, model=trained):
        main(["serve", model, "--port", "0", "--checker", CHECKER, *flags])
        return "http://{}:{}".format(*servers[-1][0].servers[0].sockets[0].getsockname())

    monkeypatch.setattr(uvicorn, "run", run)
    level = log.level
    yield start
    log.setLevel(level)
    for server, thread in servers:
        server.should_exit = True
        thread.join()


@pytest.fixture
def model(monkeypatch):
    """Record the documents of each call of the model, which waits while `free` is not set."""
    seen = SimpleNamespace(calls=[], free=threading.Event())
    seen.free.set()
    call = Summarizer.__call__

    def recorded(self, texts, **options):
        if texts:
            seen.calls.append(texts)
            assert seen.free.wait(60)
        if "Crash" in texts:
            raise RuntimeError(f"cannot read {texts}")
        return call(self, texts, **options)

    monkeypatch.setattr(Summarizer, "__call__", recorded)
    return seen


def summarize(url, documents, **options):
    return requests.post(f"{url}/summarize", json={"documents": documents, **options}, timeout=60)


def together(url, model, bodies, monkeypatch):
    """Send the bodies at once while the model is busy, so that all are in the queue when it is free again."""
    queued = []
    submit = ThreadPoolExecutor.submit
    model.free.clear()
    with ThreadPoolExecutor(len(bodies) + 1) as pool:
        pool.submit(summarize, url, DOCUMENTS[:1])
        until(lambda: model.calls)
        monkeypatch.setattr(ThreadPoolExecutor, "submit", lambda *call: (queued.append(call), submit(*call))[1])
        replies = [submit(pool, summarize, url, **body) for body in bodies]
        until(lambda: len(queued) == len(bodies))
        model.free.set()
    return [reply.result() for reply in replies]


def rows_of(eros, tmp_path, command, rows, *flags):
    result = eros(command, tiny.write_jsonl(tmp_path / "rows.jsonl", rows), "--json", *flags)
    return [json.loads(line) for line in result.out.splitlines()]


def test_sixteen_clients_share_a_batch_and_get_the_commands_rows(serve, model, trained, eros, tmp_path, monkeypatch):
    replies = together(serve(), model, [{"documents": [text]} for text in DOCUMENTS], monkeypatch)
    assert list(map(len, model.calls)) == [1, 16]
    rows = rows_of(eros, tmp_path, "summarize", [{"document": text} for text in DOCUMENTS], "--model", trained)
    assert [reply.json()["rows"] for reply in replies] == [[row | {"id": 1}] for row in rows]


def test_options_and_checks_give_the_commands_rows(serve, trained, extractor, eros, tmp_path):
    url = serve("--max-target-length", "3")
    table = [{"document": text, "prediction": SUMMARIES[0]} for text in DOCUMENTS[:3]]
    flags = ["--model", trained, "--verify", "--checker", CHECKER, "--num-beams", 2, "--max-target-length", 18]
    rows = rows_of(eros, tmp_path, "summarize", table, *flags)
    assert summarize(url, DOCUMENTS[:3], verify=True, num_beams=2, max_target_length=18).json() == {"rows": rows}
    assert summarize(url, DOCUMENTS[:1]).json()["rows"][0]["truncated"]
    rows = rows_of(eros, tmp_path, "check", table, "--checker", CHECKER, "--extractor", extractor)
    reply = requests.post(f"{url}/check", json={"documents": DOCUMENTS[:3], "summaries": SUMMARIES[:1] * 3})
    assert len(rows) == 3 and reply.json() == {"rows": rows}


def test_a_request_takes_every_decoding_option():
    assert set(vars(Decoding())) <= set(SummarizeBody.model_fields)


def test_a_bad_request_fails_no_other_and_no_document_is_logged(serve, model, monkeypatch, capsys):
    bodies = [
        {"documents": DOCUMENTS[:2]},
        {"documents": ["Crash"]},
        {"documents": DOCUMENTS[:1], "entities": ["Acme"]},
        {"documents": DOCUMENTS[1:2], "entities": ["Acme"]},
        {"documents": DOCUMENTS[2:3], "verify": True},
    ]
    good, crashed, steered, lacking, verified = together(serve(), model, bodies, monkeypatch)
    assert sorted(map(len, model.calls))[-1] == 3
    assert [row["prediction"] for row in good.json()["rows"] + steered.json()["rows"]] == [*SUMMARIES[:2], SUMMARIES[0]]
    assert (crashed.status_code, lacking.status_code) == (500, 422)
    assert "asks for 'Acme', which the document has nowhere" in lacking.json()["detail"]
    assert verified.json()["rows"][0]["verdict"] == "unsupported"  # The command would warn of this.
    logged = capsys.readouterr().err
    assert "RuntimeError" in logged and "cannot read [" not in logged and "warning" not in logged


def test_refusals_do_not_wait_for_the_model(serve, model):
    url = serve()
    model.free.clear()
    with ThreadPoolExecutor() as pool:
        held = pool.submit(summarize, url, DOCUMENTS[:1])
        until(lambda: model.calls)
        full = summarize(url, DOCUMENTS[:1] * MAX_DOCUMENTS)
        assert (full.status_code, full.headers["Retry-After"]) == (429, "1")
        assert summarize(url, ["word " * 900_000]).status_code == 413
        assert requests.post(f"{url}/summarize", data=iter([b" " * 10**6] * 5)).status_code == 413
        named = [{name: "file.py:function"} for name in ("checker", "model", "extractor", "prompt")]
        for bad in [*named, {"num_beams": 10**9}, {"words": "many"}, {"length_penalty": float("nan")}]:
            body = json.dumps({"documents": ["Text."], **bad})
            reply = requests.post(f"{url}/summarize", data=body, headers={"Content-Type": "application/json"})
            assert reply.status_code == 422 and next(iter(bad)) in reply.json()["detail"]
        for documents in ([], [" "], ["\ud800"], "Text.", ["Text."] * (MAX_DOCUMENTS + 1)):
            assert "documents" in summarize(url, documents).json()["detail"]
        for summaries in (["One.", "Two."], ["\ud800"]):
            reply = requests.post(f"{url}/check", json={"documents": ["Text."], "summaries": summaries})
            assert "summaries" in reply.json()["detail"]
        reply = requests.post(f"{url}/v1/chat/completions", json={"messages": [{"role": "user", "content": "\ud800"}]})
        assert reply.status_code == 422
        assert requests.get(f"{url}/health").ok
        model.free.set()
    assert held.result().ok and len(model.calls) == 1


@pytest.mark.parametrize("flags", [["--port", "70000"], ["--top-p", "0.5"], ["--checker", "missing.py:function"]])
def test_a_bad_flag_keeps_the_server_from_starting(serve, flags, capsys):
    with pytest.raises(SystemExit):
        serve(*flags)
    assert flags[0][2:].replace("-", "_") in capsys.readouterr().err


def test_the_openai_client_and_llm_get_a_summary(serve, trained, extractor, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{serve('--api-key', 'key')}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "key")
    client = openai.OpenAI()
    assert [served.id for served in client.models.list()] == [trained]
    earlier = [{"role": "user", "content": DOCUMENTS[1]}, {"role": "assistant", "content": None}]

    def ask(content=DOCUMENTS[0], **options):
        messages = [*earlier, {"role": "user", "content": content}]
        return client.chat.completions.create(model="any", messages=messages, **options)

    reply = ask(max_tokens=100_000, temperature=0, top_p=1)
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == (SUMMARIES[0], "stop")
    assert reply.eros["entities"][0]["text"] == "Acme"
    assert ask([{"type": "text", "text": DOCUMENTS[0]}], temperature=1e-300).choices[0].message.content == SUMMARIES[0]
    assert ask(max_completion_tokens=3).choices[0].finish_reason == "length"
    assert [chunk.choices[0].delta.content for chunk in ask(stream=True)] == SUMMARIES[:1]
    assert Summarizer.from_pretrained("llm:any", extractor=extractor)(DOCUMENTS[:8]) == SUMMARIES


@pytest.mark.parametrize("key", ["key", ""])
def test_only_health_and_the_docs_need_no_key(serve, monkeypatch, key):
    monkeypatch.setenv("EROS_API_KEY", key)
    url = serve()
    paths = requests.get(f"{url}/openapi.json").json()["paths"]
    for headers in ({}, {"Authorization": "Bearer wröng"}, {"Authorization": "Bearer "}):
        routes = [(method, path) for path in paths for method in paths[path]]
        replies = {path: requests.request(method, url + path, json={}, headers=headers) for method, path in routes}
        assert [path for path, reply in replies.items() if reply.status_code != 401] == ["/health"]
    assert len(paths) == 5 and requests.get(f"{url}/docs").ok
    assert requests.get(f"{url}/v1/models", headers={"Authorization": f"Bearer {key}"}).ok == bool(key)


def test_schemathesis_finds_no_server_error(serve):
    schema = schemathesis.openapi.from_url(f"{serve()}/openapi.json")
    cases = [schema[path]["POST"].as_strategy(mode) for path in PATHS for mode in schemathesis.GenerationMode]
    statuses = set()

    @given(strategies.one_of(cases))
    @settings(suppress_health_check=list(HealthCheck))
    def call(case):
        statuses.add(case.call().status_code)

    call()
    assert {200, 422} <= statuses and max(statuses) < 500


def test_sigterm_lets_the_held_request_finish(trained, tmp_path):
    started, released = tmp_path / "started", tmp_path / "released"
    (tmp_path / "slow.py").write_text(
        "import pathlib, time\n"
        "def checker(passages, claims):\n"
        f"    pathlib.Path({str(started)!r}).touch()\n"
        f"    while not pathlib.Path({str(released)!r}).exists():\n"
        "        time.sleep(0.01)\n"
        "    return [1.0] * len(claims)\n"
    )
    command = ["serve", trained, "--port", "0", "--verify", "--checker", f"{tmp_path}/slow.py:checker"]
    server = subprocess.Popen([sys.executable, "-m", "eros", *command], stderr=subprocess.PIPE, text=True)
    try:
        [url] = next(filter(None, (re.findall(r"http://\S+", line) for line in server.stderr)))
        assert url.startswith("http://127.0.0.1:")
        with ThreadPoolExecutor() as pool:
            held = pool.submit(summarize, url, DOCUMENTS[:1])
            until(started.exists)
            server.terminate()
            assert any("Waiting for connections" in line for line in server.stderr)
            with pytest.raises(requests.ConnectionError):
                requests.get(f"{url}/health")
            released.touch()
        assert held.result().json()["rows"][0]["prediction"] == SUMMARIES[0]
        assert server.wait(60) == -signal.SIGTERM
    finally:
        server.kill()
