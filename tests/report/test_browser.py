"""The pages in headless Chromium, which is looked for on PATH, or in EROS_BROWSER."""

import os
import shutil
from dataclasses import replace

import pytest
import tiny
from playwright.sync_api import sync_playwright

from eros import Checker, Report, Summarizer
from eros.data.examples import Example
from eros.data.traced_text import Provenance
from eros.generation.summary import Summary, trace
from eros.report.page import render
from eros.report.views import document_view
from eros.topics.file import read_topics
from eros.topics.quotes import quote_at
from eros.topics.search import TopicSummary
from eros_extraction.entity import Entity

BROWSER = os.environ.get("EROS_BROWSER") or next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
pytestmark = pytest.mark.skipif(not BROWSER, reason="there is no Chromium")

MARKUP = (
    """<script>window.ran = 1</script><img src=x onerror="window.ran = 1"></div></textarea>{{ 7 * 7 }} &amp; "'<!--"""
)
FILLER = "nothing to see here, 🙂 é.\n" * 300
SIZES = {"phone": {"width": 375, "height": 667}, "desktop": {"width": 1280, "height": 800}}


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page, and afterwards checks that it loaded nothing else and raised nothing."""
    faults = []

    def open_page(html, size="desktop", **options):
        (path := tmp_path / "shown.html").write_text(html, encoding="utf-8")
        page = browser.new_page(viewport=SIZES[size], **options)
        page.set_default_timeout(10_000)
        page.on("request", lambda request: request.url == path.as_uri() or faults.append(request.url))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: faults.append(message.text))
        page.goto(path.as_uri())
        return page

    yield open_page
    assert faults == []


def at(text, part, label="ORG"):
    return Entity(part, label, text.index(part), text.index(part) + len(part))


def summary_of(text, names, document, name="a", **evidence):
    summary = Summary(text, trace(text, [at(text, *entity) for entity in names], document))
    summary.provenance = Provenance(name, document, **evidence)
    return summary


def in_view(element):
    """Whether it is what the browser draws at its own place."""
    script = """e => { const r = e.getClientRects()[0];
        return e.contains(document.elementFromPoint(r.x + 2, r.y + r.height / 2)) }"""
    return element.evaluate(script)


def offset(element):
    script = """e => { const r = new Range(); r.setStart(e.closest('.source'), 0); r.setEndBefore(e);
        return [...r.toString()].length }"""
    return element.evaluate(script)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("form", ["page", "notebook"])
def test_a_click_lands_on_the_right_span(show, size, form):
    documents = [f"{FILLER * n}Acme Labs pays {FILLER} Cobalt {FILLER}" for n in (1, 2)]
    text, names = "Cobalt and Acme Labs, or Acme, beat Zorblax.", [("Cobalt",), ("Acme Labs",), ("Zorblax",)]
    report = Report(summary_of(text, names, document) for document in documents)
    page = show(report.html if form == "page" else report._repr_html_(), size)
    frame = page.frames[-1]
    for number, document in enumerate(documents, start=1):
        for name in ("Cobalt", "Acme Labs"):
            place = frame.locator(f"#document-{number} .place", has_text=name)
            assert not in_view(place)
            frame.locator(f"#document-{number} .summary a", has_text=name).click()
            found = frame.locator(".found")
            assert (found.text_content(), offset(found)) == (name, document.index(name))
            assert in_view(place)
    assert frame.evaluate("document.documentElement.scrollWidth <= innerWidth")
    source, summary = (frame.locator(f"#document-1 .{part}").bounding_box() for part in ("source", "summary"))
    assert (source["x"] > summary["x"] + summary["width"]) == (size == "desktop")


@pytest.mark.parametrize("size", SIZES)
def test_the_table_of_topics_leads_to_a_quote_and_that_to_its_place(show, size):
    views, text = [], "We keep it for a year."
    for number in range(2):
        document = f"{FILLER}{text}\n{FILLER}"
        quote = quote_at(Example(number, document, ""), [(len(FILLER), len(FILLER) + len(text))], 0)
        topics = [replace(topic, title=MARKUP) for topic in read_topics("privacy")[0]]
        found = [TopicSummary(topic, [quote] * (topic.name == "retention")) for topic in topics]
        views.append(document_view(number, Provenance(number, document), {}, topics=found))
    page = show(render("topics.html", views), size)
    page.locator(".topics td a").nth(1).click()
    link = page.locator("#document-2 a.quote")
    assert in_view(link)
    link.click()
    place = page.locator("#document-2 .found")
    assert (place.text_content(), offset(place), in_view(place)) == (text, len(FILLER), True)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth && !window.ran")


def test_a_click_works_without_scripts(show):
    page = show(Report(summary_of("Acme", [("Acme",)], f"{FILLER}Acme {FILLER}")).html, java_script_enabled=False)
    page.click(".summary a")
    assert 0 < page.locator(".place").bounding_box()["y"] < 800


def test_the_marks_differ_by_more_than_color(show, trained):
    copied = Summarizer.from_pretrained(trained)(tiny.pairs()[0]["document"])
    page = show(Report([copied, summary_of("Acme pays Oslo", [("Acme",), ("Oslo", "GPE")], "acme")]).html)
    script = """e => { const s = getComputedStyle(e);
        return [getComputedStyle(e, '::after').content[1], s.borderBottomStyle + s.outlineStyle, s.backgroundColor] }"""
    looks = [
        page.locator(f".summary .{kind}").first.evaluate(script) for kind in ("copied", "supported", "unsupported")
    ]
    signs, lines, colors = zip(*looks, strict=True)
    assert (signs, len(set(lines))) == (("=", "✓", "✗"), 3)
    assert colors[0] == colors[1] != colors[2]
    assert "Not in the source: Oslo" in page.inner_text("#document-2")


@pytest.mark.parametrize("form", ["page", "notebook"])
def test_markup_shows_as_text(show, form):
    document = f"{MARKUP} Acme {MARKUP}{'w' * 500}"
    relevance, privacy = [(at(document, MARKUP, MARKUP), 0.5)], [at(document, "<script>", "data")]
    summary = summary_of(
        f"{MARKUP} Zorblax<b>",
        [(MARKUP, MARKUP), ("Zorblax<b>",)],
        document,
        MARKUP,
        relevance=relevance,
        privacy_entities=privacy,
    )
    frame = show(Report(summary).html if form == "page" else summary._repr_html_(), "phone").frames[-1]
    shown = [frame.text_content(part) for part in (".source", ".summary", "h2", ".relevance a", ".practices a")]
    assert shown == [document, summary, MARKUP, MARKUP, "<script>"]
    assert frame.evaluate("[window.ran, document.scripts.length, document.images.length]") == [None, 1, 0]
    assert frame.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_the_table_of_practices_links_each_cell_to_its_sentence(show, bart, tmp_path):
    labels = {
        "data": "^email",
        "source_direct": "^you$",
        "target_direct": "^We$",
        "medium": "^forms",
        "reason": "^billing",
    }
    spec = tiny.save_extractor(tmp_path / "tagger", labels)
    sentence = "We take email from you by forms for billing."
    summary = Summarizer.from_pretrained(bart, extractor=spec)(
        f"{FILLER}We care. {sentence} The end.", max_target_length=3
    )
    page = show(Report(summary).html)
    assert page.locator(".practices th").all_inner_texts() == ["What", "From whom", "For whom", "How", "Why"]
    assert page.locator(".practices td").all_inner_texts() == ["email", "you", "We", "forms", "billing"]
    for cell in page.locator(".practices a").all():
        cell.click()
        assert page.text_content(".found") == sentence and in_view(page.locator(".found"))


def test_the_comparison_page(show, eros, extractor, ppo, tmp_path):
    ppo(name="run<b>", max_steps=2).train()
    rows = [
        row | {"prediction": row["summary"], "document": f"{MARKUP} {FILLER}{row['document']}"}
        for row in tiny.pairs(12)
    ]
    rows[7] |= {"id": MARKUP, "prediction": f"Halcyon pays Xa, Xb, Xc, Xd, Xe, Xf, Xg, Xh, Xi, Xj and Xk {MARKUP}"}
    file = tiny.write_jsonl(tmp_path / "<i>.jsonl", rows)
    assert eros("compare", file, tmp_path / "run<b>", "--html", tmp_path / "out.html").status == 0
    page = show((tmp_path / "out.html").read_text(), "phone")
    curves = {"rewards/rouge_l", "rewards/src_p", "objective/kl", "completions/mean_length", "completions/entities"}
    assert curves <= set(page.locator("figcaption").all_inner_texts())
    assert page.locator(".scores thead bdi").all_text_contents() == [file, str(tmp_path / "run<b>")]
    assert (page.locator("article").count(), page.text_content("#document-1 h2")) == (10, MARKUP)
    page.locator("#document-1 .summary a").first.click()
    assert page.text_content(".found") == "Halcyon" and in_view(page.locator(".found"))
    assert page.evaluate("[window.ran, document.documentElement.scrollWidth <= innerWidth]") == [None, True]


@pytest.mark.parametrize("size", SIZES)
def test_claims_come_worst_first_and_a_click_goes_to_the_evidence(show, extractor, size):
    document = f"{FILLER}Acme collects your email. {FILLER}"
    texts = ["Acme collects your email.", f"Acme collects your email. Cobalt sells {MARKUP}"]
    page = show(Report(Checker(tiny.by_words, extractor=extractor)(document, texts)).html, size)
    first = page.locator("article").first
    failed = first.locator(".claims").first
    assert first.locator(".count").inner_text().startswith("Summary: 1 unsupported of 2 claims")
    assert in_view(failed.locator(".verdict").first) and failed.locator(".is-supported").count() == 0
    assert (
        "the source lacks 'Cobalt'" in failed.inner_text() and failed.locator(".fault").first.inner_text() == "Cobalt"
    )
    assert "<script>" in failed.inner_text() and page.evaluate("window.ran") is None
    assert first.locator(".summary .is-unsupported").first.inner_text().startswith("Cobalt sells")
    tag, shown = first.locator(".summary a.supported").first, "node => getComputedStyle(node, '::after').display"
    assert tag.evaluate(shown) == "none"
    page.get_by_label("Mark entities").check()
    assert tag.evaluate(shown) == "inline"
    first.locator(".held > summary").click()
    first.locator(".held .quote").first.click()
    found = page.locator(".source .found").first
    assert (offset(found), in_view(found)) == (len(FILLER), True)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
