"""The pages in headless Chromium, which is looked for on PATH, or in EROS_BROWSER."""

import os
import shutil
from dataclasses import replace
from itertools import cycle

import pytest
import tiny
from playwright.sync_api import expect, sync_playwright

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
TALL_FILLER = "Nothing to see here.\n" * 40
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
    for context in browser.contexts:
        context.close()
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


def topics_page(text):
    views = []
    for number in range(4):
        document = f"{TALL_FILLER}{text}\n{TALL_FILLER}"
        quote = quote_at(Example(number, document, ""), [(len(TALL_FILLER), len(TALL_FILLER) + len(text))], 0)
        found = [TopicSummary(topic, [quote]) for topic in read_topics("privacy")[0]]
        views.append(document_view(number, Provenance(f"{'/folder' * 12}/{number}.pdf", document), {}, topics=found))
    return render("topics.html", views)


def checked_report(extractor):
    document = f"{TALL_FILLER}Acme collects your email. {TALL_FILLER}Acme keeps it for a year. {TALL_FILLER}"
    text = "Acme collects your email. Acme keeps it for Cobalt."
    summaries = Checker(tiny.by_words, extractor=extractor)(document, [text, text])
    for summary in summaries:
        relevance, privacy = [(at(document, "Acme"), 0.5)], [at(document, "email", "data")]
        summary.provenance = replace(summary.provenance, relevance=relevance, privacy_entities=privacy)
    return Report(summaries)


LINKS = {
    "report": [".cite", ".summary .supported", ".claim", ".evidence", ".relevance a", ".practices a", "details li > a"],
    "topics": [".topics th a", ".topics td a", "a.quote", ".rest"],
}


@pytest.mark.parametrize(
    ("size", "form"),
    [("phone", "report"), ("desktop", "report"), ("phone", "topics"), ("desktop", "topics"), ("desktop", "notebook")],
)
def test_each_kind_of_link_takes_the_focus_and_back_returns_it(show, extractor, size, form):
    if form == "topics":
        page = show(topics_page(f"We keep {'it, ' * 200}for 90 days."), size)
    else:
        report = checked_report(extractor)
        page = show(report.html if form == "report" else report._repr_html_(), size)
    frame = page.frames[-1]
    frame.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
    ways_back = cycle([["Escape"], ["Tab", "Enter"], []])  # With no keys, it is the browser's own Back.
    for kind in LINKS.get(form, [".cite"] * 3):
        link = frame.locator(kind).last
        link.focus()
        page.keyboard.press("Enter")
        target = frame.locator(link.get_attribute("href"))
        expect(target).to_be_focused()
        expect(target).to_be_in_viewport()
        assert frame.evaluate("location.hash") == link.get_attribute("href")
        keys = ["Escape"] if kind.endswith(("li > a", "th a")) else next(ways_back)  # Tab would enter the document.
        for key in keys:
            page.keyboard.press(key)
        if not keys:
            frame.evaluate("history.back()")
        expect(link).to_be_focused()
        expect(link).to_be_in_viewport()
        assert frame.evaluate("location.hash") == "" and not frame.locator(".found, #back:visible").count()


@pytest.mark.parametrize("size", SIZES)
def test_a_click_on_a_sentence_lights_all_of_its_evidence(show, extractor, size):
    document = TALL_FILLER.join(["", "Acme collects your email. Acme keeps it. ", "Cobalt gets your email. ", ""])
    summary = Checker(tiny.by_words, extractor=extractor)(document, "Acme collects your email.\nCobalt keeps it.")
    page = show(Report(summary).html, size)
    assert len(summary.claims[0].evidence) > 1
    for claim in summary.claims:
        page.locator(".summary .linked", has_text=claim.text).click(position={"x": 4, "y": 8})  # This is on a name.
        assert set(page.locator(".source .found").all_text_contents()) == {quote.text for quote in claim.evidence}
        assert in_view(page.locator(".source .found", has_text=claim.evidence[0].text))
    page.go_back()
    expect(page.locator(".summary .found")).to_have_text(summary.claims[0].text)
    page.go_forward()
    expect(page.locator(".summary .found")).to_have_text(summary.claims[1].text)


@pytest.mark.parametrize("size", SIZES)
def test_the_table_of_topics_shows_whole_quotes_under_headers_that_stay(show, size):
    text = f"We keep {'your records, ' * 15}for 90 days."
    page = show(topics_page(text), size)
    cell, name = page.locator(".topics td").first, page.locator(".topics tbody th").first
    assert (name.inner_text(), cell.inner_text()) == ("0.pdf", text)
    assert in_view(cell.locator("a")) and cell.bounding_box()["width"] > 150
    page.locator(".topics td").last.scroll_into_view_if_needed()
    assert in_view(page.locator(".topics tbody th").last)
    if size == "desktop":
        assert in_view(page.locator(".topics thead th").last)
    else:
        assert "What is collected" in cell.evaluate("e => getComputedStyle(e, '::before').content")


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
    assert curves <= set(page.locator("figcaption").all_text_contents())
    assert in_view(page.locator(".conclusion b").first) and not page.locator("figure:visible, .scores:visible").count()
    assert page.locator(".scores thead bdi").all_text_contents() == [file, str(tmp_path / "run<b>")]
    assert (page.locator("article").count(), page.text_content("#document-1 h2")) == (10, MARKUP)
    page.get_by_label("Mark entities").check()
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
