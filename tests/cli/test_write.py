import json
import subprocess
import sys
import threading

import pytest
import tiny
from chat_server import completion, prompt_of

ROWS = tiny.pairs(8)
FALSE = "the moon is made of cheese."


def rows_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def row_asked(request, rows=ROWS):
    return next(row for row in rows if row["document"] in prompt_of(request))


def quote(request):
    return row_asked(request)["document"]


def reply_to(request, text):
    return {"custom_id": request["custom_id"], "response": {"status_code": 200, "body": completion(text)}}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.jsonl"


@pytest.fixture
def command(extractor, out, tmp_path):
    def build(*flags, rows=None):
        table = tiny.write_jsonl(tmp_path / "in.jsonl", rows or [{**row, "summary": None} for row in ROWS])
        return ["data", "write", table, out, "--checker", f"{tiny.__file__}:by_words", "--extractor", extractor, *flags]

    return build


@pytest.fixture
def write(eros, command):
    return lambda *flags, **options: eros(*command("--json", *flags, **options))


def test_a_folder_becomes_a_table_that_sft_trains_on(eros, command, chat_server, bart, extractor, out, tmp_path):
    folder = tmp_path / "documents"
    folder.mkdir()
    (folder / "a.txt").write_text(ROWS[0]["document"])
    (folder / "b.html").write_text(f"<html><body><p>{ROWS[1]['document']}</p></body></html>")
    chat_server.answer = lambda request: f"Here is a summary: {quote(request)}"
    arguments = command("--teacher", "llm:big", "--prompt", "Be brief.", "--words", 12, "--json")
    done = eros(*arguments[:2], folder, *arguments[3:])
    assert json.loads(done.out)["prompt_tokens"] == 20
    assert [row["summary"] for row in rows_of(out)] == [row["document"] for row in ROWS[:2]]
    assert all("Be brief." in prompt_of(asked) and "12 words" in prompt_of(asked) for asked in chat_server.requests)
    training = "sft", "--model_name_or_path", bart, "--extractor", extractor, "--output_dir", tmp_path / "run"
    assert "eros data write" in eros(*training, "--train_file", folder).err
    assert eros(*training, "--train_file", out, "--max_steps", 1).status == 0


def test_only_a_failing_or_missing_reference_is_rewritten_and_the_original_is_kept(write, chat_server, out):
    rows = [ROWS[0] | {"summary": ROWS[0]["document"]}, ROWS[1] | {"summary": FALSE}, ROWS[2] | {"summary": ""}]
    chat_server.answer = quote
    assert write("--teacher", "llm:big", rows=rows).status == 0
    quoted = [row | {"summary": row["document"]} for row in rows]
    assert rows_of(out) == [quoted[0], quoted[1] | {"original": FALSE}, quoted[2]]
    assert sorted(row_asked(request)["id"] for request in chat_server.requests) == ["r1", "r2"]


def test_a_failing_target_is_asked_for_once_more_and_then_set_aside(write, chat_server, out):
    def answer(request):
        is_second = len(request["messages"]) > 1
        return {"r0": FALSE, "r1": quote(request) if is_second else FALSE}.get(row_asked(request)["id"], quote(request))

    chat_server.answer = answer
    counts = json.loads(write("--teacher", "llm:big").out)
    assert (counts["written"], counts["set_aside"], len(chat_server.requests)) == (7, 1, 10)
    assert FALSE in chat_server.requests[-1]["messages"][-1]["content"] and FALSE not in out.read_text()
    [failed] = rows_of(out.with_name("out.set_aside.jsonl"))
    assert (failed["id"], failed["failing_claims"]) == ("r0", [FALSE])
    assert write("--teacher", "llm:big", "--resume").status == 0 and len(chat_server.requests) == 10
    assert len(rows_of(out)) == 7


@pytest.mark.parametrize(
    "failure",
    ["", (400, "content_filter"), {"choices": None}, completion(ROWS[3]["document"], "length")],
    ids=["empty", "filtered", "no choices", "cut off"],
)
def test_an_unanswered_document_is_counted_and_only_that_one_is_asked_again(failure, write, chat_server, out):
    chat_server.answer = lambda request: failure if row_asked(request)["id"] == "r3" else quote(request)
    done = write("--teacher", "llm:big")
    assert json.loads(done.out)["unanswered"] == 1 and "--resume" in done.err and len(rows_of(out)) == 7
    assert done.status == 1 and "lacks 1 rows that got no answer" in done.err and "(id r3)" in done.err
    chat_server.answer = quote
    assert "--resume" in write("--teacher", "llm:big").err
    assert "another --words" in write("--teacher", "llm:big", "--resume", "--words", 5).err
    assert write("--teacher", "llm:big", "--resume").status == 0 and len(chat_server.requests) == 9
    assert sorted(row["id"] for row in rows_of(out)) == [row["id"] for row in ROWS]


def test_a_killed_job_loses_and_repeats_no_answer(command, eros, chat_server, out):
    reached, killed = threading.Event(), threading.Event()

    def answer(request):
        if row_asked(request)["id"] == "r6" and not killed.is_set():
            reached.set()
            killed.wait()
        return quote(request)

    chat_server.answer = answer
    arguments = command("--teacher", "llm:big", "--batch-size", 1)
    with subprocess.Popen([sys.executable, "-m", "eros", *map(str, arguments)]) as job:
        assert reached.wait(300)
        job.kill()
    killed.set()
    assert len(rows_of(out)) == 4  # Two more were answered, and not yet checked.
    assert eros(*arguments, "--resume").status == 0
    assert [row["id"] for row in rows_of(out)] == [row["id"] for row in ROWS]
    assert [row_asked(request)["id"] for request in chat_server.requests] == "r0 r1 r2 r3 r4 r5 r6 r6 r7".split()


def test_batch_files_take_replies_in_any_order_and_ask_again_for_failures(write, out, tmp_path):
    first, second = tmp_path / "first.jsonl", tmp_path / "second.jsonl"
    assert write("--teacher", "llm:big", "--requests", first).status == 0 and not out.exists()
    requests = rows_of(first)
    assert {(row["method"], row["url"], row["body"]["model"]) for row in requests} == {
        ("POST", "/v1/chat/completions", "big")
    }
    replies = [reply_to(request, quote(request["body"])) for request in requests[:1:-1]]
    replies += [reply_to(requests[0], FALSE), {"custom_id": requests[1]["custom_id"], "response": None, "error": {}}]
    done = write(
        "--teacher", "llm:big", "--replies", tiny.write_jsonl(tmp_path / "a.jsonl", replies), "--requests", second
    )
    assert json.loads(done.out)["written"] == 6 and done.status == 0  # The next batch asks for the other two.
    again = {row_asked(request["body"])["id"]: len(request["body"]["messages"]) for request in rows_of(second)}
    assert again == {"r0": 3, "r1": 1}
    replies = [reply_to(request, quote(request["body"])) for request in rows_of(second)]
    assert write("--teacher", "llm:big", "--replies", tiny.write_jsonl(tmp_path / "b.jsonl", replies)).status == 0
    assert sorted((row["id"], row["summary"]) for row in rows_of(out)) == [(r["id"], r["document"]) for r in ROWS]
    assert rows_of(out.with_name("out.set_aside.jsonl")) == []


def test_a_batch_that_was_read_without_a_teacher_can_ask_again(write, out, tmp_path):
    requests = "--teacher", "llm:big", "--requests", tmp_path / "requests.jsonl", "--resume"
    for count, status in ((5, 1), (3, 0)):
        assert write(*requests).status == 0
        replies = [reply_to(asked, quote(asked["body"])) for asked in rows_of(tmp_path / "requests.jsonl")[:count]]
        assert write("--replies", tiny.write_jsonl(tmp_path / "replies.jsonl", replies)).status == status
    assert [row["id"] for row in rows_of(out)] == [row["id"] for row in ROWS]


def test_stored_answers_serve_another_checker_and_no_other_teacher(write, chat_server, out, tmp_path):
    chat_server.answer = lambda request: FALSE
    assert "no target passed" in write("--teacher", "llm:weak").err
    assert json.loads(write("--teacher", "llm:weak", "--resume", "--dry-run").out)["requests"] == 0
    assert "another --teacher" in write("--teacher", "llm:strong", "--resume").err
    assert "another --prompt" in write("--teacher", "llm:weak", "--resume", "--prompt", "Be true.").err
    (tmp_path / "judge.py").write_text("def f(_, claims):\n    return [1] * len(claims)")
    assert write("--teacher", "llm:weak", "--resume", "--checker", f"{tmp_path}/judge.py:f").status == 0
    assert (len(rows_of(out)), len(chat_server.requests)) == (8, 16)


def test_rows_that_share_an_id_are_resumed_once_each(write, chat_server, out):
    rows = [row | {"id": 1, "summary": FALSE} for row in ROWS[:2]]
    rows.append(rows[0] | {"summary": ROWS[0]["document"]})
    chat_server.answer = lambda request: "" if row_asked(request)["id"] == "r0" else quote(request)
    write("--teacher", "llm:big", rows=rows)
    chat_server.answer = quote
    assert write("--teacher", "llm:big", "--resume", rows=rows).status == 0
    written = [(row["document"], row.get("original")) for row in rows_of(out)]
    assert written == [(ROWS[1]["document"], FALSE), (ROWS[0]["document"], None), (ROWS[0]["document"], FALSE)]


def test_a_job_stops_paying_when_its_answers_are_all_cut_off(write, chat_server):
    chat_server.answer = lambda request: completion("We keep", "length")
    rows = [{"document": f"{ROWS[0]['document']} {number}"} for number in range(60)]
    done = write("--teacher", "llm:big", rows=rows)
    assert done.status and "was cut off" in done.err and len(chat_server.requests) < 30


def test_a_document_that_the_server_cut_is_reported(write, chat_server):
    chat_server.answer = lambda request: completion(quote(request)) | {"usage": {"prompt_tokens": 512}}
    rows = [{"document": f"{ROWS[0]['document']} " * 100}]
    assert "the server read only 512 tokens" in write("--teacher", "llm:big", rows=rows).err


def test_replies_of_another_job_and_a_file_of_requests_are_refused(write, out, tmp_path):
    write("--teacher", "llm:big", "--requests", tmp_path / "requests.jsonl")
    foreign = tiny.write_jsonl(tmp_path / "foreign.jsonl", [reply_to({"custom_id": "other-1"}, FALSE)])
    for path in (foreign, tmp_path / "requests.jsonl"):
        done = write("--replies", path)
        assert done.status and f"{path}, line 1" in done.err and not out.exists()


def test_a_dry_run_asks_and_writes_nothing(write, chat_server, tmp_path):
    counts = json.loads(write("--teacher", "llm:big", "--dry-run", rows=ROWS + ROWS[:1]).out)
    assert (counts["documents"], counts["requests"]) == (9, 8) and counts["prompt_tokens"] > 8 * 20
    assert not chat_server.requests and [path.name for path in tmp_path.iterdir()] == ["in.jsonl"]


def test_a_local_teacher_writes_and_the_checker_chooses(write, trained, out, tmp_path):
    (tmp_path / "judge.py").write_text(f"def f(_, claims):\n    return [{tiny.NAMES[0]!r} not in c for c in claims]")
    counts = json.loads(write("--teacher", trained, "--checker", f"{tmp_path}/judge.py:f", "--words", 5).out)
    assert counts["written"] + counts["set_aside"] == 8 and tiny.NAMES[0] not in str(
        [r["summary"] for r in rows_of(out)]
    )
    assert ROWS[1] in rows_of(out)


def test_stats_gives_the_share_of_references_that_are_supported(eros, bart, extractor, tmp_path):
    rows = [row | {"summary": row["document"]} for row in ROWS[:3]]
    rows.append(ROWS[3] | {"summary": f"{ROWS[3]['document']}\n\n{FALSE}"})
    table = tiny.write_jsonl(tmp_path / "rows.jsonl", rows)
    flags = "--model", bart, "--extractor", extractor, "--checker", f"{tiny.__file__}:by_words", "--json"
    figures = json.loads(eros("data", "stats", table, *flags).out)
    assert (figures["supported_references"], figures["supported_claims"]) == (75, 80)


def test_documents_that_the_checker_cannot_read_are_refused_before_anything_is_paid(write, chat_server):
    text = "Wir speichern Ihre Daten und geben sie nicht an andere Unternehmen weiter, wenn Sie das wollen."
    done = write("--teacher", "llm:big", rows=[{"document": text * 3}])
    assert done.status and "--languages" in done.err and not chat_server.requests


def test_a_reference_that_the_checker_leaves_unanswered_is_not_rewritten(write, chat_server, out, tmp_path):
    (tmp_path / "judge.py").write_text("def f(_, claims):\n    return [None if 'moon' in c else 1 for c in claims]")
    rows = [ROWS[0], ROWS[1] | {"summary": FALSE}]
    done = write("--teacher", "llm:big", "--checker", f"{tmp_path}/judge.py:f", rows=rows)
    assert json.loads(done.out)["unanswered"] == 1 and rows_of(out) == ROWS[:1] and not chat_server.requests
    assert done.status == 1 and "(id r1)" in done.err
