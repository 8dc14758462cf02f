# ruff: noqa: E501
"""A reader gives the text that a person sees. The sample text is model-written."""

import io
from zipfile import ZipFile

import openpyxl
import pandas
import pytest
from pdf import pdf_of

from eros import ErosError
from eros.data.columns import Columns
from eros.data.documents import word
from eros.data.documents.files import document_of
from eros.data.examples import examples_of
from eros.data.tables import parse_table, read_table, table_of, write_table
from eros_extraction.term_tagger import TermTagger

SPACES = {
    "w": "http://schemas.openxmlformats.org/wordprocessingml/2006/main",
    "m": "http://schemas.openxmlformats.org/officeDocument/2006/math",
    "mc": "http://schemas.openxmlformats.org/markup-compatibility/2006",
    "w14": "http://schemas.microsoft.com/office/word/2010/wordml",
}


def read(content, kind):
    return document_of(content.encode() if isinstance(content, str) else content, kind, "a").document


def run(text, style=""):
    return f'<w:r><w:rPr>{style}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def docx(body, **parts):
    spaces = " ".join(f'xmlns:{name}="{space}"' for name, space in SPACES.items())
    with ZipFile(data := io.BytesIO(), "w") as file:
        for name, content in {"document": f"<w:body>{body}</w:body>", **parts}.items():
            file.writestr(f"word/{name}.xml", f"<w:{name} {spaces}>{content}</w:{name}>")
    return data.getvalue()


BOX = f"<w:txbxContent><w:p>{run('Keep clear.')}</w:p></w:txbxContent>"
TICK = '<w:sdt><w:sdtPr><w14:checkbox><w14:checked w14:val="{}"/></w14:checkbox></w:sdtPr>'
TICK += "<w:sdtContent>{}</w:sdtContent></w:sdt>"
FRACTION = "<m:f><m:num><m:r><m:t>a+1</m:t></m:r></m:num><m:den><m:r><m:t>2</m:t></m:r></m:den></m:f>"


@pytest.mark.parametrize(
    ("paragraph", "text"),
    [
        (run("Pay $9.") + run(" Or $6.", "<w:vanish/>") + run(" Or $5.", '<w:rStyle w:val="note"/>'), "Pay $9."),
        (run("Pay ") + f'<w:fldSimple w:instr="FEE">{run("$400")}</w:fldSimple>', "Pay $400"),
        (run("So ") + f"<m:oMath>{FRACTION}</m:oMath>", "So (a+1)/2"),
        (f"<w:r><w:drawing>{BOX}</w:drawing></w:r>", "Keep clear."),
        (
            f"<w:r><mc:AlternateContent><mc:Choice><w:drawing>{BOX}</w:drawing></mc:Choice>"
            f"<mc:Fallback><w:pict>{BOX}</w:pict></mc:Fallback></mc:AlternateContent></w:r>",
            "Keep clear.",
        ),
        (TICK.format(1, run("☒")) + run(" Yes ") + TICK.format(0, run("☐")) + run(" No"), "☒ Yes ☐ No"),
    ],
)
def test_a_word_paragraph(paragraph, text):
    styles = '<w:style w:type="character" w:styleId="note"><w:rPr><w:vanish/></w:rPr></w:style>'
    assert read(docx(f"<w:p>{paragraph}</w:p>", styles=styles), "docx") == text


def test_word_clauses_keep_their_numbers():
    forms = [("upperRoman", "Article %1"), ("decimal", "%1.%2"), ("lowerLetter", "(%3)"), ("bullet", "o")]
    levels = "".join(
        f'<w:lvl w:ilvl="{at}"><w:numFmt w:val="{form}"/><w:lvlText w:val="{text}"/></w:lvl>'
        for at, (form, text) in enumerate(forms)
    )
    restart = '<w:lvlOverride w:ilvl="0"><w:startOverride w:val="9"/></w:lvlOverride>'
    numbering = f'<w:abstractNum w:abstractNumId="0">{levels}</w:abstractNum>' + "".join(
        f'<w:num w:numId="{number}"><w:abstractNumId w:val="0"/>{own}</w:num>'
        for number, own in ((1, ""), (2, restart))
    )
    item = '<w:p><w:pPr><w:numPr><w:ilvl w:val="{}"/><w:numId w:val="{}"/></w:numPr></w:pPr>' + run("x") + "</w:p>"
    body = "".join(item.format(*place) for place in [(0, 1), (1, 1), (2, 1), (2, 1), (3, 1), (0, 1), (1, 1), (0, 2)])
    expected = ["Article I x", "I.1 x", "(a) x", "(b) x", "x", "Article II x", "II.1 x", "Article IX x"]
    assert read(docx(body, numbering=numbering), "docx").split("\n\n") == expected


def test_a_word_file_that_unpacks_to_too_much_is_refused(monkeypatch):
    monkeypatch.setattr(word, "MAX_UNPACKED_BYTES", 10**6)
    with pytest.raises(ErosError, match="unpacked: it is larger than 1 MB"):
        read(docx(f"<w:p>{run('a ' * 600_000)}</w:p>"), "docx")


@pytest.mark.parametrize(
    ("page", "text"),
    [
        ("<ol start=7 type=a><li><p>x</p><li value=1>y</ol>", "g. x\n\na. y"),
        ("<button>Never collected</button><div><p>Health.</p></div>", "Never collected\n\nHealth."),
        ("<main>Policy</main><aside><p>We sell your location.</p></aside>", "Policy\n\nWe sell your location."),
        ("<div id=cookies><p>Cobalt tracks you. <a href=/p>Reject</a> it.</p></div>", "Cobalt tracks you. Reject it."),
        ("<div id=we-share><p>We sell it to:</p><a href=/a>Cobalt Data Brokers</a></div>", "We sell it to:\n\nCobalt Data Brokers"),
        ("<table><tr><td>a<td><img alt=Yes><tr><td>b<td><svg><title>No</title></svg></table>", "a | Yes\n\nb | No"),
        ("<p>Policy<footer><p>We may sell all this.</p><ul><li><a>Jobs</a></ul></footer>", "Policy\n\nWe may sell all this."),
    ],
)  # fmt: skip
def test_a_page_keeps_what_is_in_doubt(page, text):
    assert read(page, "html") == text


def test_a_pdfs_margin_numbers_go_and_a_tables_first_column_stays():
    lines = [
        "The wardens counted the terns and found only",
        "nests on the shore where the shingle is",
        "at its highest now.",
    ]
    numbered = [f"{number}) Tj 30 0 Td ( {line}) Tj -30 0 Td (" for number, line in enumerate(lines, start=22)]
    assert read(pdf_of(numbered), "pdf") == " ".join(lines)
    assert read(pdf_of(["1 Flour", "2 Salt", "3 Yeast"]), "pdf").split() == "1 Flour 2 Salt 3 Yeast".split()


@pytest.mark.parametrize(("height", "text"), [(763, "Kept thirty days."), (758, "Kept ninety thirty days.")])
def test_a_pdfs_struck_word_goes_and_an_underlined_one_stays(height, text):
    line = f"Kept ninety thirty days.) Tj ET 63 {height} m 90 {height} l S BT ("
    assert read(pdf_of([line]), "pdf") == text


def test_a_pdfs_entries_stand_beside_their_labels():
    field = "<< /Type /Annot /Subtype /Widget /FT /Tx /T (a) /V ($4,350) /Rect [120 756 200 770] >>"
    assert read(pdf_of(["Claimed:", "Signed."], annotations=field), "pdf").split()[:3] == [
        "Claimed:",
        "$4,350",
        "Signed.",
    ]


def test_subtitles_and_mail():
    cues = ["<v Ann>We open</v>", "<v Ann>in March.</v>", "<v Bo>R&amp;D knows.</v>"]
    vtt = "WEBVTT\n" + "".join(f"\nid{at}\n00:00:0{at}.000 --> 00:00:09.000\n{cue}\n" for at, cue in enumerate(cues))
    assert read(vtt, "vtt") == "Ann: We open in March.\nBo: R&D knows."
    srt = "1\n00:00:01,000 --> 00:00:02,000\nAnn: We open\n\n2\n00:00:02,000 --> 00:00:03,000\nAnn: <i>soon</i>.\n"
    assert read(srt, "srt") == "Ann: We open soon."
    head = "Subject: =?utf-8?q?caf=C3=A9?=\nContent-Type: text/html; charset=cp1252\n"
    assert (
        read(f"{head}Content-Transfer-Encoding: quoted-printable\n\n<b>=8012</b>,5=\n00", "eml")
        == "Subject: café\n\n€12,500"
    )


def pairs(table):
    return [(example.document, example.summary) for example in examples_of(table, Columns(), want=["summary"])]


@pytest.mark.parametrize(
    ("content", "documents"),
    [
        ('text\n"We remove\ncontent, data or ids\nnow."\nB.\n', ["We remove\ncontent, data or ids\nnow.", "B."]),
        ("type,audience,text\nmemo,staff,A.\nreport,reference,B\n", ["A.", "B"]),
        ("Source,Acme\nid,document\n1,A.\n", ["A."]),
        ("Report\nid;document\n1;A.\n", ["A."]),
        ("prompt,input\nSummarize this for a customer of ours.,A.\nSummarize this for a customer of ours.,B.\n", ["A.", "B."]),
    ],
)  # fmt: skip
def test_the_header_and_the_document_are_found(content, documents):
    assert [document for document, _ in pairs(parse_table(content.encode(), ".csv", "a", Columns()))] == documents


@pytest.mark.parametrize(
    "keys", [("messages", "role", "content", "assistant"), ("conversations", "from", "value", "gpt")]
)
def test_a_whole_chat_gives_the_request_and_the_reply(keys):
    column, role, content, model = keys
    turns = [{role: "system", content: "Be brief."}, {role: "user", content: "A."}, {role: model, content: "B."}]
    assert pairs(table_of([{column: turns, "source": "a forum"}], "a")) == [("A.", "B.")]


def test_a_hidden_sheet_is_passed_over_and_a_data_frame_is_a_table():
    book = openpyxl.Workbook()
    for sheet, text in ((book.active, "old"), (book.create_sheet(), "new")):
        sheet.append(["text"]), sheet.append([text])
    book.worksheets[0].sheet_state, book.active = "hidden", 1
    book.save(data := io.BytesIO())
    assert pairs(parse_table(data.getvalue(), ".xlsx", "a", Columns())) == [("new", None)]
    assert pairs(table_of(pandas.DataFrame({"text": ["A."], "summary": ["B."], "n": [None]}), "a")) == [("A.", "B.")]


def test_cells_that_begin_like_formulas_are_written_as_text_and_read_back_as_they_were(tmp_path):
    cells = ["- Acme keeps it.", "=1+1", "'=1", "'quoted'", "-5"]
    write_table(path := tmp_path / "a.csv", ["text"], [{"text": cell} for cell in cells])
    assert path.read_text().split("\n")[1:3] == ["'- Acme keeps it.", "'=1+1"]
    assert [document for document, _ in pairs(read_table(path, Columns()))] == cells


@pytest.mark.parametrize("title", ["", "Drugs:\n", "term\tlabel\n", "# ours\n"])
def test_a_term_lists_title_is_no_term(tmp_path, title):
    (path := tmp_path / "a.txt").write_text(f"{title}insulin\nAcme, Inc.\n1,3-butadiene")
    assert [term[0] for term in TermTagger(str(path)).terms][:2] == ["insulin", "acme"]


@pytest.mark.parametrize("terms", ["a, b, c", "a,drug\nb,Drug", "a, DRUG", "a; b"])
def test_a_term_list_in_another_form_is_refused(tmp_path, terms):
    (path := tmp_path / "a.txt").write_text(terms)
    with pytest.raises(ErosError, match=r"line 1: .* a tab and its label"):
        TermTagger(str(path))
