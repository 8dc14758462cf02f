import json
import math

import pytest
import tiny
import torch

from eros import Checker, CheckerConfig, CheckerTrainer, ErosError
from eros.data.examples import Example
from eros.data.labeled_summaries import LabeledSummary
from eros.evaluation.agreement import agreement, calibrated_threshold
from eros.extraction.loading import load_extractor
from eros.training.checker.examples import claim_groups, with_corrections
from eros.training.checker.losses import label_loss, pair_loss
from eros.training.checker.synthetic import with_synthetic_errors


@pytest.fixture
def trainer(extractor, tmp_path):
    def build(name="run", rows=None, validation=None, **options):
        options = {"max_steps": 4, "learning_rate": 3e-3, "use_cpu": True, "eval_steps": 0.5} | options
        start = tiny.save_nli(tmp_path / "start")
        args = CheckerConfig(model_name_or_path=start, output_dir=tmp_path / name, extractor=extractor, **options)
        return CheckerTrainer(
            args=args, train_dataset=rows or tiny.judged(32), eval_dataset=validation or tiny.judged(8)
        )

    return build


def row(text, faithful, document="Acme pays.", **more):
    return LabeledSummary(Example(1, document, "row 1", prediction=text), faithful, **more)


def test_the_losses_by_hand():
    true, false, none = torch.tensor([0.0, math.log(3)]), torch.tensor([5.0, -math.log(3)]), torch.zeros(0)
    assert label_loss(true, false).item() == pytest.approx((math.log(2) + math.log(4 / 3)) / 2 + math.log(4 / 3))
    assert pair_loss(true, false).item() == pytest.approx(math.log(4 / 3))
    assert (label_loss(none, false).item(), pair_loss(true, none).item()) == pytest.approx((math.log(4 / 3), 0))


def test_agreement_and_calibration_by_hand():
    rows, scores = [row("a", label) for label in (True, True, False, False)], [0.9, 0.3, 0.3, 0.01]
    figures = agreement(rows, scores, [True, False, False, False])
    assert [figures[name] for name in ("balanced_accuracy", "auc", "true_passed")] == [0.75, 3.5 / 4, 0.5]
    assert 0.02 < calibrated_threshold(rows, [0.9, 0.3, 0.02, 0.01]) < 0.3


def test_learns_and_the_command_uses_its_calibrated_threshold(trainer, eros, extractor, tmp_path):
    run = trainer(max_steps=60, eval_on_start=True)
    run.train()
    results = json.loads((tmp_path / "run/eval_results.json").read_text())
    assert results["start"]["eval_balanced_accuracy"] < 0.9 and results["saved"]["eval_balanced_accuracy"] == 1
    assert Checker(tmp_path / "run", extractor=extractor).threshold == results["saved"]["eval_threshold"]
    rows, flags = tiny.write_jsonl(tmp_path / "a.jsonl", tiny.judged(48)[32:]), ["--extractor", extractor, "--json"]
    assert json.loads(eros("check", rows, "--checker", tmp_path / "run", "--score", *flags).out)["auc"] == 1
    scores, labels, metrics = run.predict(tiny.judged(2))
    assert scores[0] > scores[1] and labels.tolist() == [True, False] and metrics["test_pairs_ranked"] == 1


@pytest.mark.parametrize("options", [{}, {"use_peft": True}, {"trained_layers": 1, "bf16_if_supported": True}], ids=str)
def test_a_resumed_run_equals_an_unbroken_one(trainer, tmp_path, options):
    options |= {"save_steps": 2, "load_best_model_at_end": False}
    trainer("one", **options).train()
    trainer("two", **options).train(tmp_path / "one/checkpoint-2")
    assert (
        tiny.distance(tmp_path / "one", tmp_path / "two")
        == 0
        < tiny.distance(tmp_path / "one", tmp_path / "one/checkpoint-2")
    )


def test_only_the_top_layers_and_the_head_are_trained(trainer):
    names = [name for name, weights in trainer(trained_layers=1).model.named_parameters() if weights.requires_grad]
    assert {name.split(".")[1] if "classifier" in name else name.split(".")[4] for name in names} == {"classifier", "1"}


def test_each_kind_of_error_is_made(extractor):
    text = "Acme will sell 20 maps to Cobalt."
    rows = with_synthetic_errors([row(text, True, f"{text} so has Dunmore.")], load_extractor(extractor), 5, seed=0)
    false = {found.example.prediction for found in rows if not found.faithful}
    fixed = {
        "Cobalt will sell 20 maps to Acme.",
        "Acme will not sell 20 maps to Cobalt.",
        "Acme will buy 20 maps to Cobalt.",
    }
    assert len(false) == 5 and fixed < false and len({found.pair for found in rows}) == 1
    assert sorted(("Dunmore" in made, " 20 " in made) for made in false - fixed) == [(False, False), (True, True)]


def test_documents_alone_are_enough_to_train_and_calibrate(trainer):
    documents = [{"document": found["document"]} for found in tiny.pairs(8)]
    run = trainer(rows=documents, validation=documents[:3])
    assert all(len(group.true) == len(group.false) == 1 for group in run.train_dataset) and len(run.train_dataset) == 8
    run.train()
    assert run.evaluate()["eval_rows"] == 6
    with pytest.raises(ErosError, match="there is no column `faithful`"):
        trainer(rows=[{"document": "a", "prediction": "b"}])
    with pytest.raises(ErosError, match="it gives no false summary"):
        trainer(validation=tiny.judged(2)[:1])


def test_a_correction_is_compared_only_where_it_differs(extractor):
    rows = with_corrections([row("Acme pays. Acme sells.", False, correction="Acme pays. Acme buys.")])
    [group] = claim_groups(rows, load_extractor(extractor))
    assert group == ([("Acme pays.", "Acme buys.")], [("Acme pays.", "Acme sells.")])
