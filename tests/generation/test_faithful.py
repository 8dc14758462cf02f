import json
import random

import pytest
import tiny

from eros import SFTConfig, SFTTrainer, Summarizer, supports
from eros.generation import loop
from eros.generation.faithful import FaithfulReviser
from eros.generation.processors.supported_entities import WordFilter
from eros_extraction.loader import load_extractor


def inventing_rows():
    """Most references name a partner, Halcyon, that the document lacks. The others do without one."""
    rows, rng = [], random.Random(0)
    for at in range(48):
        owner, thing = tiny.NAMES[at % 4], rng.choice(tiny.THINGS)
        ending = "with Halcyon" if at % 16 < 12 else "every day"
        summary = f"{owner} collects {thing}. it shares {thing} {ending}."
        rows.append({"document": f"this policy says that {owner} collects your {thing}.", "summary": summary})
    return rows


DOCUMENTS = [row["document"] for row in inventing_rows()[:4]]


@pytest.fixture(scope="module", params=["mixture", "none"])
def inventor(request, bart, extractor, tmp_path_factory):
    folder = tmp_path_factory.mktemp("inventor")
    options = {"max_steps": 120, "learning_rate": 1e-2, "per_device_train_batch_size": 16, "max_target_length": 32}
    options |= {"repair_references": False, "unlikelihood_weight": 0}  # Or it would not learn to invent.
    options["eval_strategy"] = "no"
    args = SFTConfig(output_dir=folder, extractor=extractor, copy_head=request.param, use_cpu=True, **options)
    SFTTrainer(bart, args, inventing_rows()).train()
    return str(folder)


@pytest.mark.parametrize("decoding", [{"num_beams": 1}, {"num_beams": 2}, {"do_sample": True, "top_p": 0.5}], ids=str)
def test_an_invented_name_gives_way_to_other_wording_and_the_sentence_before_it_stays(inventor, decoding):
    summarizer = Summarizer.from_pretrained(inventor, batch_size=3)
    plain, rewritten = (summarizer(DOCUMENTS, faithful=flag, **decoding) for flag in (False, True))
    assert sum("Halcyon" in summary for summary in plain) >= 3
    assert {summary.faithful for summary in plain} == {None}
    for before, after in zip(plain, rewritten, strict=True):
        assert after == before.replace("with Halcyon", "every day")
        assert after.faithful and after.entities and all(entity.supported for entity in after.entities)


def test_a_faithful_summary_is_left_alone_at_no_cost(trained, monkeypatch):
    summarizer, documents = Summarizer.from_pretrained(trained), [row["document"] for row in tiny.pairs()]
    monkeypatch.setattr(FaithfulReviser, "choose", None)
    assert summarizer(documents, faithful=True) == summarizer(documents)


def test_steering_holds_in_a_rewrite(inventor):
    summarizer = Summarizer.from_pretrained(inventor)
    # The draft meets the constraint, and a rewrite that ignored it would not.
    assert "Halcyon" in summarizer(DOCUMENTS[0], exclude="day")
    assert "day" in summarizer(DOCUMENTS[0], faithful=True)
    summary = summarizer(DOCUMENTS[0], faithful=True, exclude="day")
    assert ("day" in summary, "Halcyon" in summary, summary.unmet, summary.faithful) == (False, False, [], True)


def test_the_work_is_bounded_and_a_failure_names_the_entity(inventor, monkeypatch, eros, tmp_path):
    spec = tiny.save_extractor(tmp_path / "tagger", {"ALL": "."})  # Each whole text is an entity.
    searches, search = [], loop.generate
    monkeypatch.setattr(loop, "generate", lambda *a, **k: searches.append(1) or search(*a, **k))
    monkeypatch.setattr("eros.generation.summary.locate", lambda entity, text: None)
    (tmp_path / "a.txt").write_text(DOCUMENTS[0])
    command = ["summarize", tmp_path / "a.txt", "--model", inventor, "--extractor", spec, "--json"]
    result = eros(*command, "--faithful")
    row = json.loads(result.out)
    assert (result.status, row["faithful"], len(searches)) == (1, False, 1 + FaithfulReviser.max_rounds)
    assert row["prediction"] == json.loads(eros(*command).out)["prediction"]
    assert "not faithful" in result.err and row["entities"][0]["text"] in result.err


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_the_flag_tells_the_truth_even_of_a_random_model(models, extractor, family):
    tagger = load_extractor(extractor)
    summarizer = Summarizer(tiny.with_head(models[family], extractor), tagger)
    summaries = summarizer(DOCUMENTS, faithful=True, do_sample=True, max_target_length=16)
    for document, summary, entities in zip(DOCUMENTS, summaries, tagger(list(map(str, summaries))), strict=True):
        assert summary.faithful == all(supports(document, entity) for entity in entities)
    assert any(summary.faithful for summary in summaries)


def test_evaluate_rewrites_by_the_models_extractor_and_judges_by_another(inventor, eros, tmp_path):
    rows = tiny.write_jsonl(tmp_path / "rows.jsonl", inventing_rows()[:4])
    judge = tiny.save_extractor(tmp_path / "judge", {"ORG": "^[A-Z]", "DATE": "^day"})
    command = ["evaluate", rows, "--model", inventor, "--json"]
    scores = [
        json.loads(eros(*command, *flags).out) for flags in ([], ["--faithful"], ["--faithful", "--extractor", judge])
    ]
    assert scores[0]["src_p"] < 70 and [row["src_p"] for row in scores[1:]] == [100, 50]
    assert scores[2]["unfaithful_summaries"] == 0


SOURCE = "Andy Murray paid 1,000 people in two towns near Edinburgh. The sheriff came last. Müller agreed."


def guard(*rounds):
    made = WordFilter(SOURCE, ["a", "police", "the"])
    for texts in rounds:
        made.forbid(texts)
    return made


@pytest.mark.parametrize(
    ("rounds", "text", "finished", "allowed"),
    [
        ([], "a man called Andy Mur", False, True),
        ([], "a man called Andy Mur", True, False),
        ([], "a man called Andy Mur said", False, False),
        ([], "a man called Smith", False, False),
        ([], "it was M\ufffd", False, True),
        ([], "it paid 1,", False, True),
        ([], "it paid 1, and", False, False),
        ([], "it paid 2 men", True, True),
        ([], "it paid three", False, False),
        ([], "It paid", True, False),
        ([], "so it was. Police came", True, True),
        ([], "so the Police", True, False),
        ([["Edinburgh Sheriff Town"]], "in Edinburgh Sheriff", False, True),
        ([["Edinburgh Sheriff Murray"]], "in Edinburgh Sher", False, False),
        ([["Edinburgh Sheriff Murray"]], "in Edinburgh, Sheriff", False, False),
        ([["Edinburgh Sheriff Murray"]], "the Sheriff of Edinburgh", True, True),
        ([["two years"]], "for two years", True, False),
        ([["two years"]], "for two months", True, True),
        ([["two years"], ["two months"]], "for two weeks", True, False),
        ([["two years"], ["two months"]], "in two towns", True, True),
    ],
)
def test_what_the_guard_allows(rounds, text, finished, allowed):
    assert guard(*rounds).allows(text, 0, finished) == allowed
