import json
import re

import pytest
import tiny

from recipes.checker_data import documents, labelled_claims, labels, sample
from recipes.checker_data.documents import Document, field_documents
from recipes.checker_data.sample import choose_claims
from recipes.checker_data.sheets import Summary, write_sheet

CHAT = "Ana: I can drive on Monday.\nBo: Then I will bring the tent and the stove."


def test_a_sheet_is_blind_its_key_finds_every_claim_and_no_document_comes_twice(tmp_path, monkeypatch):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/chat-01.txt").write_text(f"=====\n{CHAT}\nSUMMARY: Ana offers to drive them there.\n" * 4)
    summary = "Bo can drive on Monday. He will bring a tent."
    monkeypatch.setattr(sample, "summarize", lambda system, texts, *more: [[summary]] * len(texts))
    monkeypatch.setattr(sample, "DOCUMENTS_OF_A_SHEET", 2)
    seen = []
    for name in ("conversations-01", "conversations-02"):
        sample.sample_sheet("conversations", tmp_path, tmp_path)
        sheet = (tmp_path / f"sheets/{name}.txt").read_text()
        key = json.loads((tmp_path / f"keys/{name}.json").read_text())
        claims = {id: claim["summary"][claim["start"] : claim["end"]] for id, claim in key["claims"].items()}
        assert dict(re.findall(r"(?m)^(c\d+): (.*)", sheet)) == claims and len(claims) == 6
        assert not any(claim["system"] in sheet for claim in key["claims"].values())
        for document in key["documents"].values():
            start, end = document["sentences"][1]
            assert f"[2] {document['text'][start:end]}\n" in sheet
        seen += key["documents"]
    assert sorted(seen) == [f"chat-01-{number}" for number in (1, 2, 3, 4)]
    with pytest.raises(SystemExit, match="on a sheet already"):
        sample.sample_sheet("conversations", tmp_path, tmp_path)


@pytest.mark.parametrize(
    ("second", "kept"),
    [
        ("Ana will bring the tent.", ["Ana will bring the tent."]),
        ("bo can drive on Monday!", []),
        ("Then I will bring the tent.", []),
        ("Ana will bring the tent and", []),
        ("Ana: I will bring a stove.", []),
        ("Bo can drive on Monday. He will bring a tent.", []),
    ],
    ids=["new", "duplicate", "copy", "unfinished", "a turn", "pronoun without its antecedent"],
)
def test_only_new_and_finished_sentences_become_claims(second, kept, monkeypatch):
    monkeypatch.setattr(sample, "COPIES_KEPT", 0)
    summaries = choose_claims(Document("a", "written", CHAT), [("one", "Bo can drive on Monday."), ("two", second)])
    assert [claim for summary in summaries for claim in summary.claims] == ["Bo can drive on Monday.", *kept]


def test_an_article_that_results_are_measured_on_is_not_summarized(tmp_path, monkeypatch):
    monkeypatch.setattr(documents, "PUBLIC", {"news": ["train"]})
    monkeypatch.setattr(documents, "HELD_OUT", ["test"])
    rows = [{"id": word, "document": f"The {word} opens. " * 40} for word in ("bridge", "school")]
    tiny.write_jsonl(tmp_path / "train.jsonl", rows)
    tiny.write_jsonl(tmp_path / "test.jsonl", [{"document": "the bridge opens . " * 40}])
    assert [document.id for document in field_documents("news", tmp_path, tmp_path)] == ["school"]


def test_labels_of_a_public_document_come_back_in_full_though_its_text_is_not_stored(tmp_path, monkeypatch):
    text = "The council closed the old bridge on Monday.\nRepairs will take a year."
    reference = "A bridge has been shut for a long repair."
    false = "The mayor closed the old bridge on Monday."
    row = {"id": "n1", "document": text, "summary": reference}
    (tmp_path / "news.jsonl").write_text(json.dumps(row))
    summaries = [Summary("reference", [reference]), Summary("small", [false])]
    write_sheet(tmp_path, "news-01", [(Document("n1", "news", text, reference), summaries)])
    given = {reference: "T || 2,1", false: "F || 1 || role || mayor || The council closed the old bridge on Monday."}
    on_sheet = re.findall(r"(?m)^(c\d+): (.*)", (tmp_path / "sheets/news-01.txt").read_text())
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels/news-01.txt").write_text("".join(f"{name} || {given[claim]}\n" for name, claim in on_sheet))
    for module in (labels, labelled_claims):
        monkeypatch.setattr(module, "FILE", tmp_path / "claims.jsonl.xz")
    monkeypatch.setattr("sys.argv", ["labels", str(tmp_path)])
    labels.main()

    assert "bridge" not in json.dumps(labelled_claims.stored_documents())
    [document] = labelled_claims.labelled_documents(tmp_path)
    claims = {claim["claim"]: claim for claim in document["claims"]}
    assert [text[start:end] for start, end in claims[reference]["evidence"]] == text.splitlines()[::-1]
    assert false[slice(*claims[false]["wrong"])] == "mayor" and claims[false]["correction"] == text.splitlines()[0]
    (tmp_path / "news.jsonl").write_text(json.dumps(row | {"document": "Another text."}))
    with pytest.raises(ValueError, match="lacks the labelled text of row n1"):
        list(labelled_claims.labelled_documents(tmp_path))


def test_the_stored_claims_are_small_hold_no_public_document_and_keep_their_split():
    stored = labelled_claims.stored_documents()
    assert labelled_claims.FILE.stat().st_size < 6e6 and sum(len(each["claims"]) for each in stored) > 10_000
    assert all(("text" in each) == (each["source"] == "written") for each in stored)
    assert all(each["split"] == labels.split_of(each["text"]) for each in stored if "text" in each)
