import gzip
import io
import json
import random
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest
import tiny
from pdf import pdf_of

from eros import ErosError
from eros.data.documents import files, pdfs
from eros.data.documents.files import document_of

TEXT = "Privacy\n\nAcme keeps your email & photos.\n\nZoë’s team asks first."
BODY = "<h1>Privacy</h1><p>Acme keeps\n your <b>e</b>mail &amp; photos.<p>Zoë’s team asks first."
SITE = """<!doctype html><html><head><title>Site</title><style>p {{}}</style><script>track("<p>x</p>")</script></head>
<body class="has-menu"><a class="skip-link" href="#m">Skip</a><header>Acme home<nav><a href="/">Shop</a></nav></header>
<div class="top-menu"><a href="/a">Jobs</a> <a href="/b">Blog</a></div><div id="cookie-banner">Accept?</div>
<ul><li><a href="/1">One</a><li><a href="/2">Two</a><li><a href="/3">Three</a></ul><!-- note -->
{}<form><label>Helpful?</label><button>Yes</button></form><p style="display: none">Loading</p>
<footer>Copyright</footer></body></html>"""


def read(content, kind):
    return document_of(content.encode() if isinstance(content, str) else content, kind, "a").document


@pytest.mark.parametrize(
    "around", ["<div>{}</div>", "<main>{}</main>", "<form>{}</form>", '<div class="nav-open">{}</div>']
)
def test_a_saved_page_reads_as_its_text(around):
    assert read(SITE.format(around.format(BODY)), "html") == TEXT


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "windows-1252"])
@pytest.mark.parametrize(("kind", "content"), [("html", BODY), ("text", TEXT), ("markdown", "# " + TEXT)])
def test_any_usual_encoding_and_line_end_reads_alike(kind, content, encoding):
    assert read((content + "\n").replace("\n", "\r\n").encode(encoding), kind) == TEXT


def test_a_page_is_read_in_the_encoding_that_it_declares():
    assert read('<meta charset="windows-1251"><p>Москва'.encode("cp1251"), "html") == "Москва"
    assert read('<meta charset="iso-8859-1"><p>Zoë’s'.encode("cp1252"), "html") == "Zoë’s"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("我们收集您的电子邮件地址，并保存六年。", "gbk"),
        ("우리는 귀하의 이메일 주소를 수집하여 6년간 보관합니다.", "euc-kr"),
        ("Мы храним ваш адрес шесть лет.", "cp1251"),
        ("It costs £40.", "cp1252"),
    ],
)
def test_an_undeclared_encoding_is_found_and_named(text, encoding, caplog):
    assert read(text.encode(encoding), "text") == read(f"<p>{text}".encode(encoding), "html") == text
    assert "If that is wrong, give --encoding" in caplog.text


def test_a_stray_byte_or_a_stale_declaration_garbles_no_page():
    assert read(b'<meta charset="utf-8"><!-- \xc3 -->' + "<p>Müller".encode(), "html") == "Müller"
    assert read('<meta charset="gb2312"><p>喆堃书店'.encode("gbk"), "html") == "喆堃书店"
    assert read('<meta charset="iso-8859-1"><p>Müller', "html") == "Müller"


def test_a_word_document_reads_as_it_stands():
    def run(text, style=""):
        return f'<w:r><w:rPr>{style}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'

    def row(*cells):
        return "<w:tr>" + "".join(f"<w:tc><w:p>{run(cell)}</w:p></w:tc>" for cell in cells) + "</w:tr>"

    edited = f"<w:del>{run('never ')}</w:del>{run('seldom ', '<w:strike/>')}<w:ins>{run('sell')}</w:ins>"
    raised = run("1", '<w:vertAlign w:val="superscript"/>')
    body = (
        f"<w:p>{run('We ')}{edited}{run(' at $40')}{raised}</w:p><w:tbl>{row('a', '', 'b')}{row('c', 'd', '')}</w:tbl>"
    )
    space = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
    with ZipFile(data := io.BytesIO(), "w") as file:
        file.writestr("word/document.xml", f'<w:document xmlns:w="{space}"><w:body>{body}</w:body></w:document>')
    assert files.kind_by_content(data.getvalue()) == "docx"
    assert read(data.getvalue(), "docx") == "We sell at $40^1\n\na | | b\n\nc | d |"


def test_an_endless_stream_is_refused(eros, monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES_HELD", 2 * 10**6)
    with open("/dev/zero") as endless:
        monkeypatch.setattr(sys, "stdin", endless)
        assert "stdin: it is larger than 2 MB" in eros("extract", "--format", "csv").err


def test_what_looks_like_a_menu_but_is_policy_stays():
    partners = "".join(f'<li><a href="https://{name}.example">{name}</a></li>' for name in ("Ads", "Maps", "Pay"))
    page = f"""<main><header><h1>Policy</h1></header><ul>{partners}</ul>
    <h2><button aria-expanded="false">Cookies</button></h2><div id="cookies" role="region" hidden>We set two.</div>
    <table><tr><th>Data<th>Why</tr><tr><td><p>Email</p></td><td>Receipts</td></tr></table>a<br>b</main>"""
    expected = ["Policy", "Ads", "Maps", "Pay", "Cookies", "We set two.", "Data | Why", "Email | Receipts", "a\nb"]
    assert read(page, "html").split("\n\n") == expected


@pytest.mark.parametrize(
    ("page", "text"),
    [
        ("$40<sup><a>1</a></sup>, 10<sup>-6</sup>, 1<sup>st</sup>, A<sup>[2]</sup>", "$40^1, 10^-6, 1st, A[2]"),
        ('We <del>never</del> sell<s>, ever</s><i style="text-decoration: line-through">x</i>.', "We sell."),
        (
            "<table><tr><td>Email<b></b></td><td>Yes</td><td> </td></tr><tr><td>Photo</td><td></td><td>Yes</td></tr>",
            "Email | Yes |\n\nPhoto | | Yes",
        ),
        (
            "<table><tr><td rowspan=2>a</td><td colspan=2>b</td><td>c</td></tr><tr><td>d</td><td>e</td></tr>",
            "a | b | | c\n\n| d | e",
        ),
        ('<div id="cookie-notice"><p>Ads.</p><button>Accept</button></div><p>Policy.</p>', "Policy."),
        ('<div id="cookie-notice"><p>We set two cookies.</p></div>', "We set two cookies."),
        ("<script></script\n<!-- widget --><h1>Notice</h1><p>We sell.</p>", "Notice\n\nWe sell."),
        ("<header><h1>Policy</h1><p>We sell.</p></header>More.", "Policy\n\nWe sell.\n\nMore."),
        ('<p>Policy.</p><div hidden role="dialog"><p>Sign up for all our many letters.</p></div>', "Policy."),
    ],
)
def test_a_page_says_what_it_shows(page, text, caplog):
    assert read(page, "html") == text and not caplog.text


def test_a_page_that_a_script_reveals_is_read_with_a_warning(caplog):
    assert read(f"<main>Wait</main><div hidden>{BODY}</div>", "html") == f"Wait\n\n{TEXT}"
    assert "most of the page is hidden" in caplog.text


@pytest.mark.parametrize(
    ("pages", "text"),
    [
        ([[r"Caf) Tj [(\302) 440 (e)] TJ ( and it\302s"]], "Café and it´s"),
        ([["Pay $40) Tj /F 6 Tf 4 Ts (12) Tj /F 10 Tf 0 Ts ( for A4."]], "Pay $40^12 for A4."),
        ([["We ask Quil-"], ["lon to carry it."]], "We ask Quillon to carry it."),
    ],
)
def test_a_pdf_says_what_it_shows(pages, text):
    assert read(pdf_of(*pages), "pdf") == text


def test_deep_nesting_loses_nothing():
    assert read("<div><span>" * 3000 + "Acme", "html") == "Acme"
    assert read("> " * 60 + "Acme", "markdown") == "Acme"
    assert read("".join(f"{'  ' * at}- {at}\n" for at in range(90)), "markdown").split() == list(map(str, range(90)))


def test_markdown_reads_as_what_it_shows():
    markdown = """---\ntitle: x\n---\n<!-- draft -->\n# Privacy\n\n**Acme** tells [Cobalt](https://c.example) and
<Company Name> of `<b>` a_b_c.\n\n- one\n- two\n\n| Data | Why |\n|---|---|\n| Email | Receipts |
<script>x()</script>"""
    expected = (
        "Privacy\n\nAcme tells Cobalt and <Company Name> of <b> a_b_c.\n\none\n\ntwo\n\nData | Why\n\nEmail | Receipts"
    )
    assert read(markdown, "markdown") == expected
    assert "Please note: Acme" in read("---\nPlease note: Acme\n\n---\nmore", "markdown")


def test_a_pdf_reads_as_paragraphs_without_its_running_lines():
    first = ["Privacy", "Acme keeps your email address and tells its partner, the United", "Nations, of the infor-"]
    first += ["mation that it holds about you and about all the people you know", "and about third-party sites."]
    second = [
        "Sharing",
        "We send none of it to anyone who has not asked for it, or to third-",
        "party sites.",
        "Thanks.",
    ]
    pages = [["Acme policy", *lines, f"Page {n} of 2"] for n, lines in enumerate([first, second], start=1)]
    assert read(pdf_of(*pages), "pdf").split("\n\n") == [
        "Privacy",
        "Acme keeps your email address and tells its partner, the United Nations, of the information that it holds "
        "about you and about all the people you know and about third-party sites.",
        "Sharing",
        "We send none of it to anyone who has not asked for it, or to third-party sites. Thanks.",
    ]


def test_a_scanned_page_among_others_is_named(caplog):
    assert read(pdf_of(["Acme"], None), "pdf") == "Acme"
    assert "1 pages are pictures, and are not read (2)" in caplog.text


@pytest.mark.parametrize(
    ("content", "kind", "message"),
    [
        (pdf_of(None, None), "pdf", "scanned. Run OCR"),
        (pdf_of(["Acme"])[:200], "pdf", "cannot read it as a PDF"),
        (pdf_of(*[["Acme"]] * 4), "pdf", "4 pages, and eros reads 3"),
        ("<p>Acme", "pdf", "cannot read it as a PDF"),
        (b"PK\3\4", "docx", "cannot read it as a Word document"),
        ("> " * 300 + "Acme", "markdown", "nested about 100 deep"),
        (b"", "pdf", "the file is empty"),
        (b"\xef\xbb\xbf \n", "text", "the file is empty"),
        ("<html><script>app()</script>", "html", "no text but menus and scripts"),
        (random.Random(0).randbytes(2000), "text", "binary"),
        (bytes(range(1, 127)) * 9, "markdown", "binary"),
        ("a " * 600_000, "text", "larger than 1 MB"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_cannot_be_read_is_an_error(monkeypatch, content, kind, message):
    monkeypatch.setattr(files, "MAX_BYTES", 10**6)
    monkeypatch.setattr(pdfs, "MAX_PAGES", 3)
    with pytest.raises(ErosError, match=f"^a: .*{message}"):
        read(content, kind)


@pytest.mark.parametrize("command", ["extract", "summarize"])
def test_a_folder_is_read_in_order_and_a_bad_file_does_not_stop_it(
    eros, trained, extractor, tmp_path, monkeypatch, command
):
    monkeypatch.chdir(tmp_path)
    contents = {"a.html": BODY.encode(), "a_files/x.html": b"ad", "B.pdf": pdf_of(None), "c/d.pdf": pdf_of(["Acme"])}
    contents |= {"e.txt": b"", ".hidden": b"x", "f.md.gz": gzip.compress(b"# Acme"), "g.docx": b"PK", "logo.png": b"\0"}
    contents |= {"h.csv": b"id,text\nrow,Acme\n", "POLICY": SITE.format(BODY).encode()}
    for name, content in contents.items():
        Path("in", name).parent.mkdir(parents=True, exist_ok=True)
        Path("in", name).write_bytes(content)
    flags = ["--model", trained] if command == "summarize" else ["--extractor", extractor]
    result = eros(command, "in", "missing.txt", *flags, "--json")
    assert [json.loads(line)["id"] for line in result.out.splitlines()] == [
        "in/a.html",
        "in/c/d.pdf",
        "in/f.md.gz",
        "row",
        "in/POLICY",
    ]
    assert result.status == 1
    for named in ("in/B.pdf", "in/e.txt", "in/g.docx", "missing.txt", "in/logo.png", "in/a_files", "4 of the inputs"):
        assert named in result.err


@pytest.mark.parametrize(
    ("piped", "flags", "text"),
    [
        (b"to <b>Acme", [], "to <b>Acme"),
        (SITE.format(BODY).encode(), ["-"], TEXT),
        (pdf_of(["Acme"]), ["-"], "Acme"),
        (b'{"document": "Acme"}\n', [], "Acme"),
        (b"text\nAcme\n", ["--format", "csv"], "Acme"),
        (b"# Acme", ["--format", "markdown"], "Acme"),
    ],
    ids=["text", "html", "pdf", "jsonl", "csv", "markdown"],
)
def test_standard_input(eros, extractor, monkeypatch, piped, flags, text):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(piped)))
    assert json.loads(eros("extract", *flags, "--extractor", extractor, "--json").out)["text"] == text


def test_the_first_result_comes_before_the_later_documents_are_tagged(eros, trained, tmp_path, monkeypatch):
    from eros.cli import job
    from eros.generation import summarizer

    events, prepare = [], summarizer.prepare
    monkeypatch.setattr(summarizer, "prepare", lambda rows, *more: events.append(len(rows)) or prepare(rows, *more))
    monkeypatch.setattr(job, "emit", lambda line: events.append(json.loads(line)["id"]))
    eros(
        "summarize",
        tiny.write_jsonl(tmp_path / "a.jsonl", tiny.pairs(4)),
        "--model",
        trained,
        "--json",
        "--batch-size",
        1,
    )
    assert events == [1, "r0", 2, "r1", "r2", 1, "r3"]


def test_a_document_without_an_entity_asked_for_does_not_stop_the_others(eros, trained, tmp_path):
    result = eros(
        "summarize",
        tiny.write_jsonl(tmp_path / "a.jsonl", tiny.pairs(6)),
        "--model",
        trained,
        "--json",
        "--entities",
        "Acme",
    )
    assert ([json.loads(line)["id"] for line in result.out.splitlines()], result.status) == (["r0", "r5"], 1)
    assert "(id r1): entities asks for 'Acme'" in result.err


def test_a_pdfs_broken_word_is_mended_beside_a_very_long_one():
    assert pdfs._join_hyphenated(f"{'a' * 100_000} infor\x02 mation") == f"{'a' * 100_000} information"
