import json

import pytest
import tiny
import torch

from eros import ErosError, Summarizer, supports
from eros_extraction.entity import Entity
from eros_extraction.loader import load_extractor

ROWS = tiny.pairs()
DOCUMENTS = [row["document"] + " it also names Zorblax and the quiet office." for row in ROWS]


@pytest.fixture(scope="module")
def summarizer(trained):
    return Summarizer.from_pretrained(trained)


@pytest.mark.parametrize("decoding", [{"num_beams": 1}, {"num_beams": 3}, {"do_sample": True}], ids=str)
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_even_a_random_model_mentions_all_that_is_asked_for_and_nothing_excluded(models, extractor, family, decoding):
    summarizer = Summarizer(tiny.with_head(models[family], extractor), load_extractor(extractor), batch_size=3)
    wanted = [[tiny.NAMES[at], "quiet office"][: at % 3] for at in range(8)]
    summaries = summarizer(DOCUMENTS, entities=wanted, exclude="Zorblax", max_target_length=24, **decoding)
    for names, summary in zip(wanted, summaries, strict=True):
        assert all(name in summary for name in names)
        assert ("Zorblax" in summary, summary.unmet) == (False, [])


def test_an_entity_that_the_tagger_missed_is_copied_and_listed_as_the_source_spells_it(summarizer):
    assert "quiet office" not in summarizer(DOCUMENTS[0])
    summary = summarizer(DOCUMENTS[0], entities=["Quiet  Office"])
    [listed] = [entity for entity in summary.entities if entity.label == "REQUESTED"]
    assert (listed.copied, listed.supported) == (True, True)
    assert summary[listed.start : listed.end] == DOCUMENTS[0][listed.source_start : listed.source_end] == "quiet office"


def test_a_wish_that_the_summary_meets_anyway_changes_nothing(summarizer):
    documents, owners = [row["document"] for row in ROWS], [[name] for name in tiny.NAMES]
    assert summarizer(documents, entities=owners, exclude=["Zorblax"]) == summarizer(documents)


@pytest.mark.parametrize("unwanted", ["Acme", "acme", "email", "shares email"])
def test_what_is_excluded_is_neither_copied_nor_spelt_out(summarizer, unwanted):
    entity = Entity(unwanted, "", 0, len(unwanted))
    assert supports(summarizer(ROWS[0]["document"]), entity)
    summary = summarizer(ROWS[0]["document"], exclude=[unwanted])
    assert summary.strip()
    assert not supports(summary, entity)


def test_focus_favors_a_label(bart, tmp_path):
    spec = tiny.save_extractor(tmp_path, {"FIRST": "^[A-D]", "LAST": "^[F-H]"})
    model = tiny.with_head(bart, spec, "none")
    model.set_head("mixture", relevance=False)
    torch.nn.init.constant_(model.head.gate[-1].bias, 5)
    summarizer = Summarizer(model, load_extractor(spec))
    for label, names in (("FIRST", ("Acme", "Cobalt")), ("LAST", ("Fathom", "Gannet"))):
        assert summarizer("to Acme, Fathom, Cobalt and Gannet", focus=label, max_target_length=3).startswith(names)


@pytest.mark.parametrize("beams", [1, 3])
def test_words_sets_the_length(sft, tmp_path, beams):
    rows = [row | {"summary": " ".join([row["summary"]] * (1 + at % 4))} for at, row in enumerate(tiny.pairs(16))]
    sft(rows=rows, max_steps=80, max_target_length=30, logging_steps=80).train()
    summarizer = Summarizer.from_pretrained(tmp_path / "sft")
    for words in (6, 18):
        for summary in summarizer([row["document"] for row in ROWS], words=words, num_beams=beams):
            assert 0.8 * words <= len(summary.split()) <= words + 6
            assert summary.endswith(".")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"entities": ["Globex"]}, r"texts\[0\]: entities asks for 'Globex', which the document has nowhere"),
        ({"entities": ["Acm"]}, "has nowhere"),
        ({"entities": ["Acme"], "exclude": ["ACME"]}, "exclude forbids 'ACME'"),
        ({"entities": [["Acme"], ["Acme"]]}, "2 lists for 1 documents"),
        ({"exclude": [" "]}, "not blank"),
        ({"focus": "PERSON"}, "no label 'PERSON'. Choose from ORG"),
        ({"words": 0}, "words is 0"),
        ({"words": 999}, "at most 256 tokens"),
    ],
)
def test_a_wish_that_cannot_be_met_is_an_error(summarizer, options, message):
    with pytest.raises(ErosError, match=message):
        summarizer(DOCUMENTS[0], **options)


def test_an_entity_beyond_the_cut_or_a_model_without_a_head_is_an_error(trained, bart, extractor):
    with pytest.raises(ErosError, match="only beyond max_source_length"):
        Summarizer.from_pretrained(trained, max_source_length=10)(DOCUMENTS[0], entities="Zorblax")
    with pytest.raises(ErosError, match="this model has none"):
        Summarizer.from_pretrained(bart, extractor=extractor)(DOCUMENTS[0], entities="Zorblax")


def test_the_command_steers_and_says_when_it_cannot(eros, trained, tmp_path):
    (tmp_path / "a.txt").write_text(DOCUMENTS[0])
    command = ["summarize", tmp_path / "a.txt", "--model", trained, "--json", "--entities", "Zorblax", "Dunmore"]
    result = eros(*command, "--exclude", "Acme")
    written = {entity["text"] for entity in json.loads(result.out)["entities"]}
    assert written & {"Acme", "Zorblax", "Dunmore"} == {"Zorblax", "Dunmore"}
    result = eros(*command, "--max-target-length", 2)
    assert (result.status, len(json.loads(result.out)["unmet"])) == (1, 1)
