import re

import pytest
import tiny
import torch

from eros.data.repair import repair
from eros_extraction.entity import Entity
from eros_extraction.loader import DEFAULT_EXTRACTOR

SOURCE = "Mr Okafor said that the club, Halcyon, would stay in Leeds. Police met Jane Moss, and Ben."


def repaired(marked, source=SOURCE, extractor=DEFAULT_EXTRACTOR, unread=""):
    """Entities are given as [text|LABEL]. In the result, masked ones are in brackets."""
    text, entities = "", []
    for part in marked.replace("]", "[").split("["):
        name, _, label = part.partition("|")
        entities += [Entity(name, label, len(text), len(text) + len(name))] if label else []
        text += name
    result = repair(text, entities, source, f"{source} {unread}", extractor)
    assert all(result.text[e.start : e.end] == e.text for e in [*result.entities, *result.masked])
    text = result.text
    for entity in reversed(result.masked):
        text = f"{text[: entity.start]}[{entity.text}]{text[entity.end :]}"
    return text


@pytest.mark.parametrize(
    ("reference", "expected"),
    [
        ("[Okafor|PERSON] will stay in [Leeds|GPE].", "Okafor will stay in Leeds."),
        ("[Daniel Okafor|PERSON]'s club will stay in [Leeds|GPE].", "Okafor's club will stay in Leeds."),
        ("[Halcyon Rovers|ORG] will stay.", "Halcyon will stay."),
        ("[Kate Moss|PERSON] and [Ben Ward|PERSON] will stay.", "[Kate Moss] and [Ben Ward] will stay."),
        ("[Kent Police|ORG] met [Okafor|PERSON].", "[Kent Police] met Okafor."),
        ("The club is based in [West Leeds|GPE].", "The club is based in [West Leeds]."),
        ("A man died in [Cardiff|GPE] on [Friday|DATE], [Okafor|PERSON] said.", "A man died, Okafor said."),
        ("On [Friday|DATE], the club met [Okafor|PERSON].", "The club met Okafor."),
        ("The club met [Okafor|PERSON] [last week|DATE].", "The club met Okafor."),
        ("[Two|CARDINAL] men have left [Leeds|GPE].", "Men have left Leeds."),
        ("Police met a [Cardiff|GPE] actor in [Leeds|GPE].", "Police met an actor in Leeds."),
        ("[Okafor|PERSON], [43|DATE], will stay.", "Okafor will stay."),
        ("The club won its first title in [17 years|DATE].", "The club won its first title in [17 years]."),
        ("Police did not meet him on [Friday|DATE].", "Police did not meet him on [Friday]."),
        ("The club will spend $[4m|MONEY].", "The club will spend [$4m]."),
        ("He played in [Cardiff|GPE] and [Leeds|GPE].", "He played in [Cardiff] and Leeds."),
    ],
)
def test_a_name_is_cut_down_or_a_phrase_dropped_or_else_the_entity_masked(reference, expected):
    assert repaired(reference) == expected


@pytest.mark.parametrize(
    "reference",
    [
        "[California|GPE] residents may request a copy.",
        "[California|GPE] residents received a refund.",
        "It is for use by individuals [13 years of age|DATE] or older.",
        "Users in [Canada|GPE] have the right to appeal.",
        "A user in [Canada|GPE] can appeal.",
        "A refund was paid if a customer complained on [Friday|DATE].",
        "Customers who ordered in [March|DATE] received a refund.",
        "The offer ran until [March|DATE].",
        "The firm kept the data for [30 days|DATE].",
        "The firm answered in [30 days|DATE].",
        "The firm answered within [a week|DATE].",
        "The firm closed on [Sundays|DATE].",
        "The firm charges a fee in [December|DATE].",
        "The firm offered a [30-day|DATE] trial.",
        "The plan included [five|CARDINAL] seats.",
        "[Three|CARDINAL] attempts were allowed.",
        "[Up to 40|CARDINAL] jobs were lost.",
        "Sales fell in [Europe|LOC].",
        "A drug was approved in [Canada|GPE].",
        "A licence was needed outside [Europe|LOC].",
    ],
)
def test_a_condition_or_a_limit_is_masked_and_never_dropped(reference):
    assert repaired(reference) == re.sub(r"\|\w+", "", reference)


@pytest.mark.parametrize(
    ("reference", "unread"),
    [
        ("A man died in [Cardiff|GPE].", "It was in Cardiff."),
        ("A man died in [Britain|GPE].", "It was in the UK."),
        ("[Daniel Okafor|PERSON] will stay.", "Daniel Okafor spoke."),
        ("A man died in [Cardiff Bay|LOC].", "He was from Cardiff."),
    ],
)
def test_what_the_document_has_past_the_cut_is_masked_and_never_rewritten(reference, unread):
    masked = re.sub(r"\|\w+", "", reference)
    assert repaired(reference) != masked
    assert repaired(reference, unread=unread) == masked


def test_training_keeps_a_name_that_stands_past_max_source_length(sft):
    row = ROWS[0] | {"document": ROWS[0]["document"] + " it is kept." * 20 + " Acme Group shares it."}
    trainer = sft(rows=[row], repair_references=True, max_source_length=32)
    assert trainer.model.vocabulary.text_of(trainer.train_dataset[0].target.actions) == row["summary"]


def test_without_a_parser_nothing_is_dropped(extractor):
    assert repaired("A man died in [Cardiff|GPE].", extractor=extractor) == "A man died in [Cardiff]."


ROWS = [
    {"document": "this policy says that Acme collects your email.", "summary": "Acme Group shares email with Cobalt."}
]


def test_training_references_are_repaired_and_reported_and_validation_ones_are_not(sft, caplog):
    caplog.set_level("INFO", "eros")
    trainer = sft(rows=ROWS, validation=ROWS, repair_references=True)
    text = trainer.model.vocabulary.text_of
    trained, validated = trainer.train_dataset[0], trainer.eval_dataset[0]
    assert text(trained.target.actions) == "Acme shares email with Cobalt."
    assert [text(trained.target.actions[start:end]) for start, end in trained.target.masked] == [" Cobalt"]
    assert (text(validated.target.actions), validated.target.masked) == (ROWS[0]["summary"], [])
    assert "1 of 1 training references name what their source lacks" in caplog.text
    assert "is now 'Acme shares email with C'" in caplog.text and "with [Cobalt]." in caplog.text


@pytest.mark.parametrize("family", ["bart", "chat"])
def test_a_masked_name_takes_no_loss(sft, request, family):
    options = {"model": request.getfixturevalue(family), "copy_head": "none", "max_steps": 1, "learning_rate": 0.0}
    trainer = sft(rows=ROWS, repair_references=True, **options)
    trainer.train()
    row = ROWS[0] | {"summary": "Acme shares email with Cobalt."}
    [log_probs] = tiny.log_probs(trainer.setup.model, [row])
    [(start, end)] = trainer.setup.train[0].target.masked
    expected = -torch.cat([log_probs[:start], log_probs[end:]]).mean()
    assert trainer.state.log_history[0]["loss/ce"] == pytest.approx(expected.item(), rel=1e-4)
    assert expected.item() != pytest.approx(-log_probs.mean().item(), rel=1e-3)
