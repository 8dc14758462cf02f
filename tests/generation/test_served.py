import json

import pytest
from chat_server import completion, prompt_of

from eros import ErosError, Summarizer

DOCUMENTS = [f"Acme keeps {count} files. It never sells them." for count in range(1, 7)]


def first_sentence(request):
    return prompt_of(request).partition(" It never")[0]


def rows_of(text):
    return [json.loads(line) for line in text.splitlines()]


@pytest.fixture
def table(tmp_path):
    rows = [{"id": at, "document": text, "summary": text.partition(" It")[0]} for at, text in enumerate(DOCUMENTS)]
    (path := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return path


@pytest.fixture
def summarizer(chat_server, extractor):
    return Summarizer.from_pretrained("llm:big", extractor=extractor)


def no_selling(passages, claims):
    return [0.1 if "sells" in claim else 0.3 if "rents" in claim else 0.9 for claim in claims]


def test_the_reply_is_the_summary_of_the_whole_document(chat_server, extractor):
    chat_server.answer = lambda request: "<think>Hm.</think>Sure! Here is a summary:\n\nAcme keeps files."
    document = "Acme keeps files. " * 5000
    summarizer = Summarizer.from_pretrained("llm:org/big:8b", extractor=extractor, prompt="Read {document} Be brief.")
    summary = summarizer(document, words=20, max_target_length=50)
    assert summary == "Acme keeps files." and not summary.truncated and not summary.source_truncated
    assert [(entity.text, entity.supported) for entity in summary.entities] == [("Acme", True)]
    message = {"role": "user", "content": f"Read {document}Be brief.\n\nWrite about 20 words."}
    assert chat_server.requests == [{"model": "org/big:8b", "messages": [message], "max_tokens": 50, "temperature": 0}]


def test_a_cut_by_the_server_is_reported(chat_server, summarizer, caplog):
    chat_server.answer = lambda request: completion("Acme keeps", "length") | {"usage": {"prompt_tokens": 2048}}
    summary = summarizer("Acme keeps files. " * 5000)
    assert summary.truncated and summary.source_truncated
    assert "read only 2048 tokens" in caplog.text and "stops unfinished" in caplog.text


def test_verify_asks_again_with_the_failing_claim(chat_server, summarizer):
    chat_server.answer = lambda request: "Acme keeps files." + " Acme sells photos." * (len(request["messages"]) == 1)
    summary = summarizer(DOCUMENTS[0], verify=True, checker=no_selling)
    assert (summary, summary.verdict) == ("Acme keeps files.", "supported")
    _, draft, complaint = (message["content"] for message in chat_server.requests[1]["messages"])
    assert draft == "Acme keeps files. Acme sells photos." and len(chat_server.requests) == 2
    assert "- Acme sells photos." in complaint and '"photos"' in complaint and "keeps" not in complaint


@pytest.mark.parametrize("last", ["Acme sells them.", (400, "content filter")])
def test_verify_keeps_the_best_of_its_candidates(chat_server, summarizer, last):
    replies = ["Acme sells files.", "Acme rents files.", last]
    chat_server.answer = lambda request: replies.pop(0)
    summary = summarizer(DOCUMENTS[0], verify=True, checker=no_selling, candidates=3)
    assert (summary, summary.verdict, replies) == ("Acme rents files.", "unsupported", [])


@pytest.mark.parametrize(
    "flags",
    [
        "--num-beams 4",
        "--min-target-length 5",
        "--faithful",
        "--exclude Acme",
        "--max-source-length 99",
        "--dtype bfloat16",
        "--backend ctranslate2",
        "--seed 1",
    ],
)
def test_an_option_that_cannot_act_is_refused_by_name(chat_server, eros, table, extractor, flags):
    done = eros("summarize", table, "--model", "llm:big", "--extractor", extractor, *flags.split())
    assert done.status == 1 and f"{flags.split()[0][2:].replace('-', '_')} cannot act" in done.err
    assert chat_server.requests == []


def test_a_blank_prompt_is_refused(chat_server, extractor):
    with pytest.raises(ErosError, match="Give an instruction"):
        Summarizer.from_pretrained("llm:big", extractor=extractor, prompt=" ")


@pytest.mark.parametrize("failure", [(400, "content filter"), (401, "the key has expired")])
def test_a_job_keeps_what_was_answered_and_resumes_with_the_rest(
    chat_server, eros, table, extractor, tmp_path, failure
):
    chat_server.answer = lambda request: failure if " 2 " in prompt_of(request) else first_sentence(request)
    command = "summarize", table, "--model", "llm:big", "--extractor", extractor, "--output", tmp_path / "out.jsonl"
    stopped = eros(*command)
    assert stopped.status == 1 and failure[1] in stopped.err
    chat_server.answer = first_sentence
    assert eros(*command, "--resume").status == 0
    rows = rows_of((tmp_path / "out.jsonl").read_text())
    assert sorted((row["id"], row["prediction"]) for row in rows) == [
        (at, f"Acme keeps {at + 1} files.") for at in range(6)
    ]
    assert len(chat_server.requests) == 7


def test_a_resumed_job_tells_apart_rows_that_share_an_id(chat_server, eros, table, extractor, tmp_path):
    table.write_text("\n".join(json.dumps({"id": 1, "document": text}) for text in DOCUMENTS[:3]))
    chat_server.answer = lambda request: "" if " 2 " in prompt_of(request) else first_sentence(request)
    command = "summarize", table, "--model", "llm:big", "--extractor", extractor, "--output", tmp_path / "out.jsonl"
    assert eros(*command).status == 1
    chat_server.answer = first_sentence
    assert eros(*command, "--resume").status == eros(*command, "--resume").status == 0
    predictions = [row["prediction"] for row in rows_of((tmp_path / "out.jsonl").read_text())]
    assert predictions == [f"Acme keeps {count} files." for count in (1, 3, 2)] and len(chat_server.requests) == 4


def test_the_page_shows_each_summary(chat_server, eros, table, extractor, tmp_path):
    chat_server.answer = lambda request: "it stays unsold."
    done = eros("summarize", table, "--model", "llm:big", "--extractor", extractor, "--html", tmp_path / "page.html")
    assert done.out.count("it stays unsold.") == 6 <= (tmp_path / "page.html").read_text().count("it stays unsold.")


def test_evaluation_leaves_out_a_row_without_a_summary(chat_server, eros, table, extractor):
    chat_server.answer = lambda request: "" if " 2 " in prompt_of(request) else first_sentence(request)
    done = eros("evaluate", table, "--model", "llm:big", "--extractor", extractor, "--json")
    figures = json.loads(done.out)
    assert (figures["rougeL"], figures["empty_summaries"], figures["rows_without_entities"]) == (100, 0, 0)
    assert "1 of 6 rows got no summary" in done.err
    chat_server.answer = lambda request: ""
    assert "nothing to score" in eros("evaluate", table, "--model", "llm:big", "--extractor", extractor).err


def test_a_stored_row_without_a_summary_is_left_out_of_a_comparison(chat_server, eros, table, extractor, tmp_path):
    chat_server.answer = lambda request: "" if " 2 " in prompt_of(request) else first_sentence(request)
    eros("evaluate", table, "--model", "llm:big", "--extractor", extractor, "--per-row", tmp_path / "scored.jsonl")
    done = eros("compare", tmp_path / "scored.jsonl", "--data", table, "--extractor", extractor, "--json")
    assert json.loads(done.out)["systems"][0]["scores"]["rougeL"]["mean"] == 100


@pytest.mark.parametrize("served_first", [True, False])
def test_a_served_model_is_compared_with_local_ones(chat_server, eros, table, extractor, models, served_first):
    chat_server.answer = lambda request: "" if " 2 " in prompt_of(request) else first_sentence(request)
    runs = [models["bart"], models["t5"]]
    runs.insert(0 if served_first else 2, "llm:big")
    flags = "--num-beams", 2, "--max-target-length", 8, "--resamples", 100, "--json"
    done = eros("compare", *runs, "--data", table, "--extractor", extractor, *flags)
    scores = {system["name"]: system["scores"]["rougeL"]["mean"] for system in json.loads(done.out)["systems"]}
    assert scores.pop("llm:big") == 100 and len(scores) == 2 and max(scores.values()) < 100
