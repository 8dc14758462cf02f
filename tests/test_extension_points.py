"""Term lists and functions as extractors, and functions as metrics."""

import json
import re
import shutil

import pytest
import spacy
import tiny

from eros import Entity, EntityMetric, ErosError, Extractor, SFTConfig, SFTTrainer, Summarizer, load_reward
from eros_extraction.loader import load_extractor

SOURCE, SUMMARY = "Dr Lee at Acme put her on insulin.", "Acme put her on Metformin."
PLUGIN = """
import re

def things(texts):
    return [[(*match.span(), "THING") for match in re.finditer("email|photos|[Mm]etformin", text)] for text in texts]

def letters(completions, references, **kwargs):
    return [len(text) - len(reference) if text else None for text, reference in zip(completions, references)]
"""


def things(texts):
    return [[(*match.span(), "THING") for match in re.finditer("email|photos|Metformin", text)] for text in texts]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "extraction.py").write_text(PLUGIN)
    (tmp_path / "drugs.txt").write_text("insulin\tDRUG\nmetformin\tDRUG\nemail\n")


def found(given, text):
    return [(entity.text, entity.label) for entity in load_extractor(given)([text])[0]]


@pytest.mark.parametrize(("spec", "src_p"), [("", 100), ("terms:drugs.txt+", 50), ("extraction.py:things + ", 50)])
def test_one_drug_for_another_is_an_unsupported_entity(eros, tmp_path, spec, src_p):
    tagger = tiny.save_extractor(tmp_path / "tagger", {"ORG": "^Acme"})
    rows = tiny.write_jsonl("a.jsonl", [{"document": SOURCE, "prediction": SUMMARY}])
    assert json.loads(eros("evaluate", rows, "--extractor", spec + tagger, "--json").out)["src_p"] == src_p


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_terms_match_as_whole_words_and_the_longest_wins(tmp_path, encoding):
    lines = ["insulin", "", "Insulin Glargine,DRUG", " café au lait \t SIGN ", "1,3-butadiene", "Acme, Inc."]
    (tmp_path / "t.txt").write_bytes("\r\n".join(lines).encode(encoding))
    text = "INSULIN glargine, insulins, Café-au-lait, 1,3-butadiene by Acme Inc and insulin. Glargine is not."
    assert found("terms:t.txt", text) == [
        ("INSULIN glargine", "DRUG"),
        ("Café-au-lait", "SIGN"),
        ("1,3-butadiene", "TERM"),
        ("Acme Inc", "TERM"),
        ("insulin", "TERM"),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\n", "t.txt: it holds no terms"),
        ("a\n---", "t.txt, line 2: found '---'"),
        ("a\tB\tC", "line 1"),
        ("a\tB\nA\tC", "line 2: 'A' has the label 'B' already"),
    ],
)
def test_a_bad_term_list_names_its_line(tmp_path, content, message):
    (tmp_path / "t.txt").write_text(content)
    with pytest.raises(ErosError, match=message):
        load_extractor("terms:t.txt")


def test_a_function_may_give_spans_in_any_usual_form_and_order():
    text = "Acme pays Borealis Labs"
    last = spacy.blank("en")(text).char_span(10, 23, "ORG")
    spans = [last, {"start": 5, "end": 9, "label": "VERB"}, (0, 4), Entity("Borealis", "SHORT", 10, 18)]
    assert found(lambda texts: [spans], text) == [("Acme", "ENTITY"), ("pays", "VERB"), ("Borealis Labs", "ORG")]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda texts: [], "returned 0 lists for 1 texts"),
        (lambda texts: [[(0, 99, "X")]], r"the span \(0, 99, 'X'\) for 'Acme', of 4 characters"),
        (lambda texts: [["Acme"]], r"Return \(start, end, label\)"),
        (lambda texts: 1 / 0, "raised ZeroDivisionError.*test_extension_points.py"),
    ],
)
def test_a_broken_function_is_named(function, message):
    with pytest.raises(ErosError, match=message):
        found(function, "Acme")


def test_a_callable_or_a_subclass_works_wherever_an_extractor_is_taken(trained, extractor, tmp_path):
    class Things(Extractor):
        def tag(self, pieces):
            return things(pieces)

    row = tiny.pairs()[0]
    for given in (things, Things()):
        metric = EntityMetric(given, keep_in_memory=True, cache_dir=str(tmp_path))
        assert metric.compute(predictions=[SUMMARY], sources=[SOURCE])["src_p"] == 0
        assert load_reward("src_p", extractor=given)(prompts=["my email"], completions=["an email or Metformin"]) == [
            0.5
        ]
        summary = Summarizer.from_pretrained(trained, extractor=[f"{extractor}[ORG]", given])(row["document"])
        assert {entity.label for entity in summary.entities} == {"ORG", "THING"}


def test_the_cache_never_serves_what_a_function_found_before_it_changed(tmp_path):
    def src_p(function):
        metric = EntityMetric(function, keep_in_memory=True, cache_dir=str(tmp_path))
        return metric.compute(predictions=[SUMMARY], sources=[SOURCE])["src_p"]

    assert [src_p(lambda texts, at=at: [[(at, at + 3)] for _ in texts]) for at in (5, 0)] == [100, 0]


def test_a_model_carries_its_term_list(bart, tmp_path):
    args = SFTConfig(output_dir="sft", extractor="terms:drugs.txt[TERM]", max_steps=1, use_cpu=True)
    SFTTrainer(bart, args, tiny.pairs()).train()
    (tmp_path / "drugs.txt").unlink()
    extractor = Summarizer.from_pretrained(shutil.move("sft", "moved")).extractor
    assert found(extractor, "insulin by email") == [("email", "TERM")]


def test_a_models_function_runs_only_where_it_was_trained_or_when_it_is_named(bart, tmp_path, monkeypatch):
    for name, given in (("file", "extraction.py:things"), ("object", things)):
        SFTTrainer(bart, SFTConfig(output_dir=name, extractor=given, max_steps=1, use_cpu=True), tiny.pairs()).train()
    assert found(Summarizer.from_pretrained("file").extractor, "by email") == [("email", "THING")]
    with pytest.raises(ErosError, match=r"python:things was a Python object.*Pass it again"):
        Summarizer.from_pretrained("object")
    monkeypatch.setenv("EROS_CACHE", str(tmp_path / "another user's"))
    with pytest.raises(ErosError, match="runs no code that a model names"):
        Summarizer.from_pretrained("file")
    assert Summarizer.from_pretrained("file", extractor="extraction.py:things").extractor.spec.endswith(".py:things")


def test_evaluate_takes_metrics_in_the_reward_convention(eros, extractor):
    rows = [{"document": SOURCE, "summary": "ab", "prediction": text} for text in ("abcde", "", "abc")]
    command = ["evaluate", tiny.write_jsonl("a.jsonl", rows), "--extractor", extractor, "--json", "--metrics"]
    scores = json.loads(eros(*command, "extraction.py:letters", "repetition", "--per-row", "rows.jsonl").out)
    assert (scores["letters"], scores["repetition"]) == (2, 0)
    assert [row["letters"] for row in tiny.read_jsonl("rows.jsonl")] == [3, None, 1]
    assert "eros reports src_p itself" in eros(*command, "src_p").err


@pytest.mark.parametrize(
    "lines",
    [
        '"Acme, Inc.","ORG"\n"tea",""',
        '"Acme, Inc.";"ORG"\ntea;',
        'Acme, Inc.;ORG;\n;;\n"tea"',
        '"Acme, Inc."\t"ORG"\ntea',
    ],
)
def test_a_term_list_reads_alike_however_a_spreadsheet_saved_it(tmp_path, lines):
    (tmp_path / "t.csv").write_text(lines)
    assert list(load_extractor(f"terms:{tmp_path / 't.csv'}").terms.items()) == [
        (("acme", "inc"), "ORG"),
        (("tea",), "TERM"),
    ]
