import json
import zlib

import pytest
import tiny
import torch
from bs4 import BeautifulSoup
from pdf import pdf_of

from eros import Checker, ErosError
from eros.data.columns import Columns
from eros.data.examples import Example
from eros.data.tables import read_table
from eros.topics import search
from eros.topics.file import read_topics
from eros.topics.quotes import MAX_CHARS, details, headings, quote_at, unwrapped
from eros_extraction.sentence_encoder import load_sentence_encoder
from eros_extraction.sentences import lines_and_sentences
from eros_rewards.rouge import stems

SHARES = "this policy says that Acme collects your email and sends it to Dunmore every day."
TOPICS = (
    f"topics:\n  sent:\n    title: <b>Sent</b>\n    examples: [{SHARES}]\n  no: Refunds are paid within thirty weeks."
)


@pytest.fixture(autouse=True)
def bag_of_words(monkeypatch):
    def encode(texts):
        vectors = torch.zeros(len(texts), 4096)
        for row, text in zip(vectors, texts, strict=True):
            row[[zlib.crc32(stem.encode()) % 4096 for stem in stems(text)]] = 1
        return torch.nn.functional.normalize(vectors)

    monkeypatch.setattr(search, "load_encoder", lambda device: encode)


@pytest.fixture
def topics(tmp_path):
    (tmp_path / "topics.yaml").write_text(TOPICS)
    return ["--topics", tmp_path / "topics.yaml"]


def quote(document, part):
    spans = lines_and_sentences(document)
    at = next(at for at, (start, end) in enumerate(spans) if part in document[start:end])
    found = quote_at(Example(0, document, ""), spans, at)
    assert found.text == document[found.start : found.end] and len(found.text) <= MAX_CHARS
    return found


@pytest.mark.parametrize(
    ("before", "text", "after"),
    [
        ("Hello. ", "We do not SELL it, except to partners.", " Write to us."),
        ("Hello. ", "We do not SELL it. However, a buyer of our firm gets it.", " Write to us."),
        ("Hello.\n\n", "We never do this:\n\nRent it\n\nSELL it\n\nLend it", "\n\nWrite to us."),
        (
            "",
            "You may:\n\nAsk to SELL it.\n\nAsk to keep it. That lasts.\n\nAsk to go.",
            "\n\nBye now.",
        ),
        ("Hello.\n\n", "We SELL it only to:\n\n- Banks.\n\n- Shops.", "\n\nWrite to us."),
        ("We keep:\n\n- Names.\n\nWrite to us. ", "We SELL nothing.", ""),
    ],
)
def test_a_quote_has_its_lead_in_and_its_exception(before, text, after):
    assert quote(before + text + after, "SELL").text == text


def test_what_does_not_fit_in_a_quote_is_not_dropped_in_silence():
    assert (
        quote("We never do this:\n\n" + f"- Rent {'it ' * 90}\n\n" * 3 + "- SELL it", "SELL").lead_in
        == "We never do this:"
    )
    assert quote(f"We never SELL {'it, ' * 200}except to banks.", "SELL").truncated


def test_quotes_come_from_the_end_of_a_pdf_with_their_page_and_a_missing_topic_is_not_found(eros, topics, tmp_path):
    (tmp_path / "a.pdf").write_bytes(
        pdf_of(["Welcome, dear reader, of these many long pages."] * 5, [], ["Hello.", SHARES.capitalize()])
    )
    sent, absent = json.loads(eros("summarize", tmp_path / "a.pdf", *topics, "--json").out)["topics"]
    assert [(q["text"], q["page"]) for q in sent["quotes"]] == [(SHARES.capitalize(), 3)] and sent["summary"] is None
    assert absent == {"name": "no", "found": False, "quotes": [], "summary": None}
    assert "every day. (page 3)\n\nno: not found" in eros("summarize", tmp_path / "a.pdf", *topics).out


def test_a_folder_gives_a_page_and_a_sheet_of_documents_by_topic(eros, topics, tmp_path):
    (folder := tmp_path / "in").mkdir()
    (folder / "a.txt").write_text(f"<i>Hello</i>.\n\n{SHARES}")
    (folder / "b.txt").write_text("Refunds are paid within thirty weeks.")
    assert eros("summarize", folder, *topics, "--html", tmp_path / "a.html", "--sheet", tmp_path / "a.xlsx").status == 0
    rows = [list(row.values())[2:] for _, row in read_table(tmp_path / "a.xlsx", Columns()).rows]
    assert rows == [[SHARES, "not found"], ["not found", "Refunds are paid within thirty weeks."]]
    page = BeautifulSoup((tmp_path / "a.html").read_text(), "html.parser")
    assert [cell.text.strip() for cell in page.select(".topics td")] == [*rows[0], *rows[1]]
    assert [page.select_one(link["href"]).text for link in page.select("a.quote")] == [rows[0][0], rows[1][1]]
    assert "reading aid" in page.text and not page.select("b, i")


@pytest.mark.parametrize("with_model", [False, True])
def test_the_table_of_practices_fills_from_the_quotes_alone(eros, topics, trained, tmp_path, monkeypatch, with_model):
    checker = Checker(lambda passages, claims: [1.0] * len(claims), extractor=tiny.save_extractor(tmp_path / "org"))
    monkeypatch.setattr("eros.cli.topics.load_checker", lambda *arguments: checker)
    labels = {"data": "^(email|phone)$", "target_direct": "^Dunmore$"}
    (tmp_path / "a.txt").write_text(f"Ring us by phone.\n\n{SHARES.capitalize().replace('dunmore', 'Dunmore')}")
    command = ["summarize", tmp_path / "a.txt", *topics, "--extractor", tiny.save_extractor(tmp_path / "e", labels)]
    result = eros(*command, "--html", tmp_path / "a.html", *["--model", trained] * with_model)
    page = BeautifulSoup((tmp_path / "a.html").read_text(), "html.parser")
    assert [cell.text.strip() for cell in page.select(".practices td")] == ["email", "", "Dunmore", "", ""], result.err
    assert page.select_one(page.select_one(".practices a")["href"]).text.endswith("to Dunmore every day.")


def test_an_extractor_that_would_fill_nothing_is_refused(eros, topics, extractor, tmp_path):
    (tmp_path / "a.txt").write_text(SHARES)
    command = ["summarize", tmp_path / "a.txt", *topics, "--extractor", extractor]
    assert "Add --html" in eros(*command).err
    assert "none of PD-Sum's labels" in eros(*command, "--html", tmp_path / "a.html").err


@pytest.mark.parametrize("holds", [True, False])
def test_a_models_summary_of_a_topic_stays_only_if_it_holds(eros, topics, trained, tmp_path, monkeypatch, holds):
    checker = Checker(
        lambda passages, claims: [float(holds)] * len(claims), extractor=tiny.save_extractor(tmp_path / "e")
    )
    monkeypatch.setattr("eros.cli.topics.load_checker", lambda *arguments: checker)
    (tmp_path / "a.txt").write_text(SHARES)
    found = json.loads(eros("summarize", tmp_path / "a.txt", *topics, "--model", trained, "--json").out)
    assert found["prediction"] == "Acme shares email with Dunmore."
    assert [topic["summary"] for topic in found["topics"]] == [found["prediction"] if holds else None, None]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("topics: [", "broken YAML"),
        ("", "it has no topics"),
        ("topics:\n  a:\n    example: [b]", "topic a: example is not one of"),
        ("topics:\n  a:\n    title: b", "topic a: it has no examples"),
        ("topics:\n  a:\n    - b: c", "Put quotes around"),
    ],
)
def test_a_bad_file_of_topics_is_an_error(eros, tmp_path, content, message):
    (tmp_path / "a.yaml").write_text(content)
    assert message in eros("summarize", "none.txt", "--topics", tmp_path / "a.yaml").err


def test_the_privacy_topics_are_those_promised():
    assert [
        topic.name for topic in read_topics("privacy")[0]
    ] == "collection sharing retention choices access security".split()


def test_a_wrapped_line_goes_on_whatever_its_case():
    text = "IN NO EVENT UNLESS REQUIRED BY LAW OR AGREED TO IN WRITING WILL ANY\nHOLDER BE LIABLE FOR DAMAGES.\nFees\n"
    assert unwrapped(text) == text.replace("ANY\n", "ANY ")


def test_a_file_of_topics_is_read_as_it_was_meant(tmp_path):
    (path := tmp_path / "a.yaml").write_text("topics:\n  end:\n    examples: [See clause #4.]\n    keywords: end, stop")
    [topic], _ = read_topics(str(path))
    assert (topic.examples, topic.keywords) == (["See clause #4."], ["end", "stop"])
    path.write_text("topics:\n  fees: [Pay.]\n  fees: [Owe.]")
    with pytest.raises(ErosError, match="'fees' is given twice"):
        read_topics(str(path))


def test_a_short_sentence_is_quoted_and_another_language_is_refused(eros, topics, tmp_path):
    (tmp_path / "a.txt").write_text("Refunds are paid.")
    (tmp_path / "b.txt").write_text("Wir geben Ihre Daten an Werbepartner weiter und speichern sie für dreißig Tage.")
    result = eros("summarize", tmp_path / "a.txt", tmp_path / "b.txt", *topics)
    assert "> Refunds are paid." in result.out and "b.txt: it is in de" in result.err and result.status == 1


def test_a_party_is_a_name_and_no_defined_term_or_the_authors_own():
    sentences = [
        "We pass it to our affiliate, Dunmore.",
        "Our Trusted Resellers: see this Statement.",
        "This statement holds for 90 days, and covers your location.",
        *["So says Acme."] * 5,
    ]
    assert details(sentences) == [1, 0, 2, 0, 0, 0, 0, 0]


def test_a_sentence_stands_under_the_last_heading():
    document = "Hello.\n\n2. How Long We Keep It\nA year. Or two.\nWe keep:\n- Names\n\nWho gets it?\n\nNo one."
    spans = lines_and_sentences(document)
    under = [at and document[slice(*spans[at])] for at in headings(document, spans)]
    assert under == [None, *["2. How Long We Keep It"] * 5, *["Who gets it?"] * 2]


@pytest.mark.pretrained(search.ENCODER)
def test_retention_is_found_among_other_topics_and_by_its_heading():
    finder = search.TopicSearch(*read_topics("privacy"), load_sentence_encoder(search.ENCODER, "cpu", "--topics"))

    def is_found(text, before="Welcome to our shop."):
        document = f"{before}\n\n{text} We sell your data to advertisers. Write to us with any questions."
        return [quote.text for quote in finder(Example(0, document, ""))[2].quotes] == [text]

    assert is_found("We keep records forever.") and is_found("We hold invoices for seven years.")
    assert is_found("Your IP address goes into our server logs for 90 days.")
    text = "Location history is saved until you close your account."
    assert is_found(text, "How Long We Keep Information") and not is_found(text, "How long we keep information.")
