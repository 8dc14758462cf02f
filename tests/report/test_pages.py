import pickle
import re
from pathlib import Path

import pytest
import tiny
from bs4 import BeautifulSoup
from hypothesis import given
from hypothesis import strategies as st

from eros import ErosError, Report, Summarizer
from eros.report.curves import HEIGHT, WIDTH, charts
from eros.report.marks import Mark, nested
from eros_extraction.loader import load_extractor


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
