import json
import pickle
import re
from pathlib import Path

import pdf
import pytest
import tiny
from bs4 import BeautifulSoup
from hypothesis import given
from hypothesis import strategies as st

from eros import Checker, ErosError, Report, Summarizer
from eros.cli.marks import cited, claim_lines
from eros.generation.summary import Summary
from eros.report.curves import HEIGHT, WIDTH, charts
from eros.report.marks import Mark, nested
from eros_extraction.loader import load_extractor
from eros_rewards.claims.scorer import Claim, Evidence


def flat(tree, within=()):
    for node in tree:
        if isinstance(node, str):
            yield from ((character, within) for character in node)
        else:
            yield from flat(node.children, (*within, node.place))


@given(st.lists(st.tuples(st.integers(0, 12), st.integers(0, 12)), max_size=6))
def test_marks_cover_their_own_characters_however_they_overlap(spans):
    text = "abcdefghijkl"
    found = list(flat(nested(text, [Mark(*span, "place", place=str(n)) for n, span in enumerate(spans)])))
    assert "".join(character for character, _ in found) == text
    for at, (_, within) in enumerate(found):
        assert sorted(within) == [str(n) for n, (start, end) in enumerate(spans) if start <= at < end]


def test_the_page_shows_the_models_own_relevance(bart, extractor):
    model = tiny.with_head(bart, extractor, relevance=True)
    sources, _ = tiny.batches(model, tiny.pairs(1))
    expected = dict(zip(["Acme", "Dunmore"], model.encode(sources).relevance.sigmoid()[0].tolist(), strict=True))
    summaries = Summarizer(model, load_extractor(extractor))(
        [tiny.pairs()[0]["document"], "A, B, and C " * 9], max_target_length=4
    )
    rows = BeautifulSoup(Report(summaries).html, "html.parser").select("#document-1 .relevance tr")
    assert {row.a.text: float(row.meter["value"]) for row in rows} == pytest.approx(expected, abs=1e-3)
    assert [row.a.text for row in rows] == sorted(expected, key=expected.get, reverse=True)


def test_a_copy_is_marked_though_the_tagger_misses_it_in_the_summary(trained):
    summary = Summarizer.from_pretrained(trained)(tiny.pairs()[0]["document"])
    del summary.entities[0]
    assert [a.text for a in BeautifulSoup(Report(summary).html, "html.parser").select("a.copied")] == [
        "Acme",
        "Dunmore",
    ]


def test_the_page_shows_where_the_model_stopped_reading(trained):
    summary = Summarizer.from_pretrained(trained, max_source_length=8)(tiny.pairs()[0]["document"])
    assert BeautifulSoup(Report(summary).html, "html.parser").select_one(".unread").text.endswith("Dunmore every day.")


def test_a_summary_survives_pickling_and_a_plain_text_is_refused(trained):
    summary = Summarizer.from_pretrained(trained)(tiny.pairs()[0]["document"], faithful=True)
    again = pickle.loads(pickle.dumps(summary))
    assert (again.to_dict(), again._repr_html_()) == (summary.to_dict(), summary._repr_html_())
    with pytest.raises(ErosError, match=r"summaries\[1\] has no source"):
        Report([summary, "text"])


def test_the_terminal_has_the_same_marks_and_a_pipe_has_none(eros, trained, tmp_path, monkeypatch):
    (tmp_path / "a.txt").write_text(tiny.pairs()[0]["document"])
    command = ["summarize", tmp_path / "a.txt", "--model", trained]
    plain = "[Acme = ORG] shares email with [Dunmore = ORG].\n"
    assert eros(*command, "--marks").out == plain
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    colored = eros(*command).out
    assert colored != plain == re.sub(r"\x1b\[[\d;]+m", "", colored)
    assert eros(*command, "--no-marks").out == "Acme shares email with Dunmore.\n"


def test_a_page_never_replaces_a_document_nor_becomes_one(eros, trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.html").write_text("<p>Acme")
    for page in ("a.html", "b.pdf"):
        assert eros("summarize", ".", "--model", trained, "--html", page).status == 1
    assert Path("a.html").read_text() == "<p>Acme"
    for _ in range(2):
        assert len(eros("summarize", ".", "--model", trained, "--html", "out.html", "--json").out.splitlines()) == 1


def test_curves_share_their_axes_and_a_long_run_is_averaged():
    short = [{"step": 1, "objective/kl": 0.0, "rewards/mine": 1}, {"step": 500, "objective/kl": 4.0}]
    long = [{"step": step, "objective/kl": 1.0 + 2 * (step % 2)} for step in range(1, 2001)]
    reward, kl = charts([short, long])
    assert (reward.name, list(reward.lines), kl.low, kl.high) == ("rewards/mine", [0], 0, 4)
    assert kl.lines[0][-1] == (WIDTH / 4, 0)
    assert (len(kl.lines[1]), {y for _, y in kl.lines[1]}) == (200, {HEIGHT / 2})


POLICY = "Acme does not sell your data. Acme keeps logs for 30 days."
MARKDOWN = """## 1. Data

Acme does not:
- sell **your** [data](https://acme.example)
- keep logs for **90** days

| Data | Days |
|---|---|
| logs \\| dumps | 90 |

I don't know."""


def test_a_claim_is_shown_as_it_was_checked_and_an_unverified_one_has_no_score_or_quote(extractor):
    summary = Checker(lambda passages, claims: [0.9] * len(claims), extractor=extractor)(POLICY, MARKDOWN)
    assert [line.strip() for line in claim_lines(summary)[1:] if not line.strip().startswith("not found")] == [
        "✗ 0.23  Acme does not keep logs for «90» days",
        "source 30-58: Acme «keeps» logs for «30» days.",
        "✗ 0.23  Data: logs \\| dumps; Days: «90».",
        "source 30-58: «Acme keeps» logs for «30» days.",
        "? unverified  I don't know.",
        "it is no answer",
        "✓ 0.90  Acme does not sell your data",
        "source 0-29: Acme does not sell your data.",
    ]
    page = BeautifulSoup(Report(summary).html, "html.parser")
    assert page.select_one(".claims .is-supported .claim").text == "Acme does not sell your data"
    assert [mark.text for mark in page.select(".claims .fault")] == ["90", "90"]
    assert (
        page.select_one(".claims .is-unverified").text.split() == "? unverified I don't know. it is no answer".split()
    )


def test_the_page_renders_a_summarys_markdown(extractor):
    page = BeautifulSoup(Report(Checker(tiny.by_words, extractor=extractor)(POLICY, MARKDOWN)).html, "html.parser")
    assert [block.text.strip() for block in page.select(".summary .heading, .summary .paragraph")] == [
        "1. Data",
        "Acme does not:",
        "sell your data",
        "keep logs for 90 days",
        "I don't know.",
    ]
    assert [cell.text.strip() for cell in page.select(".cell")] == ["Data", "Days", "logs \\| dumps", "90"]
    assert len(page.select(".bullet")) == 2 and "-" not in page.select_one(".summary").text


def test_citations_are_numbered_once_and_only_a_contradiction_is_cited_for_a_failure():
    first, second = Evidence("We keep\nit.", 0, 11), Evidence("We sell it.", 12, 23, page=2)
    summary = Summary("A. B.\nC. D. E.")
    summary.claims = [
        Claim("A.", 0, 2, 0.9, "supported", None, [first]),
        Claim("B.", 3, 5, 0.9, "supported", None, [second, first]),
        Claim("C.", 6, 8, 0.1, "unsupported", None, [second], "contradicted"),
        Claim("D.", 9, 11, 0.1, "unsupported", None, [Evidence("Hello.", 24, 30)], "not_found"),
        Claim("E.", 12, 14, 0.0, "unverified", "it is no answer", [first]),
    ]
    assert cited(summary).splitlines() == [
        "A. [1] B. [2][1]",
        "C. [✗ contradicted][2] D. [✗ not found] E. [? unverified]",
        "",
        '[1] "We keep it."',
        '[2] "We sell it." (page 2)',
    ]


def test_cite_checks_the_summary_and_leaves_it_as_it_was_written(eros, trained, tmp_path):
    document = tiny.pairs()[0]["document"]
    (tmp_path / "a.pdf").write_bytes(pdf.pdf_of([], [document]))
    (tmp_path / "judge.py").write_text("yes = lambda p, c: [1.0] * len(c)\nno = lambda p, c: [0.0] * len(c)")
    command = ["summarize", tmp_path / "a.pdf", "--model", trained, "--cite", "--checker"]
    holds, fails = (f"{tmp_path / 'judge.py'}:{name}" for name in ("yes", "no"))
    assert eros(*command, holds).out == f'Acme shares email with Dunmore. [1]\n\n[1] "{document}" (page 2)\n'
    result = eros(*command, fails)
    assert (result.out, result.status) == ("Acme shares email with Dunmore. [✗ not found]\n", 0)
    assert json.loads(eros(*command, holds, "--json").out)["claims"][0]["evidence"][0]["page"] == 2
    assert "Give only one" in eros(*command, holds, "--marks").err
    assert "--cite has no effect without --model" in eros(*command[:2], "--topics", "privacy", "--cite").err


@pytest.mark.parametrize(
    ("old", "new", "conclusion"),
    [
        ("Cobalt sells email.", "Acme sells email.", "new.jsonl is better than old.jsonl in entities that the source"),
        ("Acme sells email.", "Cobalt sells email.", "new.jsonl is worse than old.jsonl in entities that the source"),
        ("Cobalt sells email.", "Acme has post.", "Neither is better: new.jsonl is ahead of old.jsonl in entities"),
        ("Acme rents email.", "Acme lends email.", "Neither new.jsonl nor old.jsonl is clearly better"),
    ],
)
def test_a_comparison_says_which_is_better_and_marks_the_rows_that_differ(
    eros, extractor, tmp_path, monkeypatch, old, new, conclusion
):
    monkeypatch.chdir(tmp_path)
    for name, text in {"old": old, "new": new}.items():
        row = {"document": "Acme sells email.", "summary": "Acme sells email."}
        rows = [row | {"id": at, "prediction": text if at else "Zorblax"} for at in range(9)]
        tiny.write_jsonl(Path(f"{name}.jsonl"), rows)
    eros("compare", "old.jsonl", "new.jsonl", "--extractor", extractor, "--resamples", 200, "--html", "a.html")
    page = BeautifulSoup(Path("a.html").read_text(), "html.parser")
    assert page.select_one(".conclusion").text.startswith(conclusion)
    assert [title.text for title in page.select("article h2")] == list("12345678") and "8 of 9 rows" in page.text
    assert {mark.text for mark in page.select(".summary mark")} == set(old[:-1].split()) ^ set(new[:-1].split())
