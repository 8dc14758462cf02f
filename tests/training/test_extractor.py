import json
import shutil
from itertools import pairwise

import pytest
import spacy
import tiny
import torch
from tiny import labeled, save_encoder
from transformers import BertConfig, RobertaConfig, XLNetConfig

from eros import ErosError, ExtractorConfig, ExtractorTrainer, Summarizer
from eros.data.span_batches import EpochSampler
from eros_extraction.eepd import storage
from eros_extraction.eepd.tagger import find
from eros_extraction.loader import load_extractor


def trainer(encoder, folder, rows=None, **options):
    options = {"max_steps": 4, "learning_rate": 5e-3, "use_cpu": True, "eval_steps": 0.5} | options
    args = ExtractorConfig(model_name_or_path=encoder, output_dir=folder, **options)
    return ExtractorTrainer(args=args, train_dataset=rows or labeled(60), eval_dataset=tiny.unseen(labeled(15, seed=1)))


def confidences(model):
    return [span.confidence for spans in find(model, [row["text"] for row in labeled(4)], 0) for span in spans]


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return save_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="module")
def eepd(encoder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("eepd")
    trainer(encoder, folder, max_steps=100).train()
    return folder


def test_learns_and_the_command_scores_it_by_label(eepd, eros, tmp_path):
    rows = [*labeled(30, seed=2), {"text": "it " * 20, "entities": [[0, 59, "long"]]}]
    result = eros(
        "extract", tiny.write_jsonl(tmp_path / "a.jsonl", rows), "--extractor", f"eepd:{eepd}", "--score", "--json"
    )
    scores = json.loads(result.out)
    assert {label: row["f1"] for label, row in scores["labels"].items()} == {
        "data": 100,
        "long": 0,
        "target": 100,
        "who": 100,
    }
    assert (scores["precision"], scores["recall"]) == pytest.approx((100, 100 * 60 / 61))
    saved = json.loads((eepd / "eval_results.json").read_text())["saved"]
    assert storage.load(eepd).settings.threshold == saved["eval_threshold"] != 0.5


def test_tags_long_raw_text_at_exact_offsets(eepd):
    text = (
        "This policy says it. " * 1000
        + "🙂 cafe\u0301 "
        + "x" * 3000
        + ".\n\nWe  send your email to Borealis Labs every day."
    )
    [found] = load_extractor(f"eepd:{eepd}", pronouns=True)([text])
    assert [(text[e.start : e.end], e.label) for e in found[-3:]] == [
        ("We", "who"),
        ("your email", "data"),
        ("Borealis Labs", "target"),
    ]


def test_of_overlapping_spans_the_surer_stays(encoder, tmp_path):
    [found] = find(trainer(encoder, tmp_path).model, ["We send your email to Acme every day."], threshold=0)
    assert len(found) > 1
    assert all(one.end <= other.start for one, other in pairwise(found))


def test_a_summarizer_carries_its_extractor_and_copies_no_pronouns(eepd, extractor, bart, eros, tmp_path):
    shutil.copytree(eepd, tmp_path / "eepd")
    rows = [{"document": "We send your email to Acme every day.", "summary": "We send your email to Acme."}]
    options = ["--train_file", tiny.write_jsonl(tmp_path / "a.jsonl", rows), "--max_steps", 40, "--learning_rate", 0.01]
    spec = f"eepd:{tmp_path / 'eepd'}[who,data]+{extractor}"
    assert (
        eros(
            "sft", *options, "--model_name_or_path", bart, "--extractor", spec, "--output_dir", tmp_path / "sft"
        ).status
        == 0
    )
    shutil.rmtree(tmp_path / "eepd")
    moved = (tmp_path / "sft").rename(tmp_path / "moved")
    summary = Summarizer.from_pretrained(moved)(rows[0]["document"])
    assert [(e.text, e.label, e.copied) for e in summary.entities] == [
        ("your email", "data", True),
        ("Acme", "ORG", True),
    ]
    assert not list(moved.glob("extractor/checkpoint-*"))
    assert (moved / "extractor/model.safetensors").samefile(moved / "checkpoint-40/extractor/model.safetensors")


def test_is_a_spacy_component(eepd, tmp_path):
    import eros.spacy_component  # noqa: F401

    nlp = spacy.blank("en")
    nlp.add_pipe("entity_ruler").add_patterns([{"label": "ORG", "pattern": "Acme"}])
    nlp.add_pipe("eepd", config={"path": str(eepd)})
    nlp.to_disk(tmp_path)
    doc = spacy.load(tmp_path)("We send your email to Acme every day.")
    assert [(span.text, span.label_) for span in doc.ents] == [("We", "who"), ("your email", "data"), ("Acme", "ORG")]
    assert doc.spans["eepd"][-1].label_ == "target"


@pytest.mark.parametrize(("kind", "use_peft"), [(RobertaConfig, True), (BertConfig, False), (XLNetConfig, False)])
def test_loads_as_it_was_trained_on_any_encoder(tmp_path, kind, use_peft):
    run = trainer(save_encoder(tmp_path / "start", kind), tmp_path / "out", use_peft=use_peft)
    before = confidences(run.model)
    run.train()
    for seed in (1, 2):
        torch.manual_seed(seed)
        assert confidences(storage.load(tmp_path / "out")) == pytest.approx(confidences(run.model), rel=1e-3)
    assert before != confidences(run.model)


@pytest.mark.parametrize("use_peft", [False, True])
def test_a_resumed_run_equals_an_unbroken_one(encoder, tmp_path, use_peft):
    options = {
        "max_steps": 10,
        "save_steps": 4,
        "empty_sentence_share": 0.3,
        "use_peft": use_peft,
        "load_best_model_at_end": False,
    }
    trainer(encoder, tmp_path / "one", **options).train()
    trainer(encoder, tmp_path / "two", **options).train(tmp_path / "one/checkpoint-4")
    assert storage.fingerprint(tmp_path / "one") == storage.fingerprint(tmp_path / "two")


def test_the_loss_is_weighted_by_the_alphas(encoder, tmp_path):
    trainer(encoder, tmp_path, binary_weight=0.2, contrastive_weight=0.3).train()
    row = tiny.read_steps(tmp_path / "metrics.jsonl")[0]
    assert row["loss"] == pytest.approx(
        0.5 * row["loss/label"] + 0.2 * row["loss/binary"] + 0.3 * row["loss/contrastive"]
    )
    with pytest.raises(ErosError, match="Keep their sum below 1"):
        ExtractorConfig(binary_weight=0.5, contrastive_weight=0.5)


def test_entities_that_no_span_can_be_are_counted(encoder, tmp_path, caplog):
    trainer(
        encoder,
        tmp_path,
        [{"text": "We send your email.", "entities": [[0, 2, "a"], [3, 5, "a"], [8, 18, "b"]]}],
        max_span_words=1,
    )
    assert "2 of 3 entities cannot be learned" in caplog.text


def test_each_epoch_takes_all_sentences_with_entities_and_the_next_share_of_the_rest(encoder, tmp_path):
    items = trainer(encoder, tmp_path).train_dataset
    sampler, seen = EpochSampler(items, empty_share=0.25, batch_size=4, seed=0), []
    for epoch in range(4):
        sampler.set_epoch(epoch)
        seen += sampler
    assert [seen.count(at) for at in range(len(items))] == [4 if item.spans else 1 for item in items]


def test_a_folder_that_is_no_extractor_is_an_error(encoder, eepd, tmp_path):
    with pytest.raises(ErosError, match="holds no complete extractor"):
        load_extractor(f"eepd:{encoder}")
    (tmp_path / "eepd.json").write_text('{"format_version": 99}')
    with pytest.raises(ErosError, match="format 99 is newer"):
        load_extractor(f"eepd:{tmp_path}")
