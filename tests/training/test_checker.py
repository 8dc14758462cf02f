import json
import math

import pytest
import tiny
import torch

from eros import Checker, CheckerConfig, CheckerTrainer, ErosError
from eros.data.claim_groups import claim_groups, with_corrections, with_synthetic_errors
from eros.data.examples import Example
from eros.data.labeled_summaries import LabeledSummary
from eros.evaluation.agreement import agreement
from eros.training import migrations
from eros.training.checker.losses import fit_calibration, label_loss, pair_loss
from eros_extraction.loader import load_extractor
from eros_rewards.claims import entailment
from eros_rewards.claims.calibration import Calibration, Signals
from recipes.checker_data.train import MarkingTrainer


@pytest.fixture
def trainer(extractor, tmp_path):
    def build(name="run", rows=None, validation=None, **options):
        options = {"max_steps": 4, "learning_rate": 3e-3, "use_cpu": True, "eval_steps": 0.5} | options
        start = tiny.save_nli(tmp_path / "start")
        args = CheckerConfig(model_name_or_path=start, output_dir=tmp_path / name, extractor=extractor, **options)
        return CheckerTrainer(
            args=args, train_dataset=rows or tiny.judged(32), eval_dataset=tiny.unseen(validation or tiny.judged(8))
        )

    return build


def row(text, faithful, document="Acme pays.", **more):
    return LabeledSummary(Example(1, document, "row 1", prediction=text), faithful, **more)


def test_the_losses_by_hand():
    true, false, none = torch.tensor([0.0, math.log(3)]), torch.tensor([5.0, -math.log(3)]), torch.zeros(0)
    assert label_loss(true, false).item() == pytest.approx((math.log(2) + math.log(4 / 3)) / 2 + math.log(4 / 3))
    assert pair_loss(true, false).item() == pytest.approx(math.log(4 / 3))
    assert (label_loss(none, false).item(), pair_loss(true, none).item()) == pytest.approx((math.log(4 / 3), 0))


def test_agreement_by_hand():
    rows, scores = [row("a", label) for label in (True, True, False, False)], [0.9, 0.3, 0.3, 0.01]
    figures = agreement(rows, scores, [True, False, False, False])
    assert [figures[name] for name in ("balanced_accuracy", "auc", "true_passed")] == [0.75, 3.5 / 4, 0.5]


def test_a_fit_finds_the_share_of_true_claims_at_each_score_and_what_a_lacking_name_costs():
    counts = {Signals(0.1): (900, 100), Signals(0.001): (100, 900), Signals(0.1, names=1): (500, 500)}
    rows = [([claim], label) for claim, own in counts.items() for label in [True] * own[0] + [False] * own[1]]
    fitted = fit_calibration(*zip(*rows, strict=True), Calibration())
    assert [fitted(claim) for claim in counts] == pytest.approx([0.9, 0.1, 0.5], abs=0.02)
    assert fitted.values == Calibration().values
    assert fit_calibration(*zip(*rows, strict=True), Calibration(), names=0.5).names == 0.5


def test_a_fit_finds_a_weight_that_first_looks_negative_and_never_pardons_a_wrong_amount():
    counts = {Signals(0.01): (900, 100), Signals(0.01, contradiction=1): (500, 500), Signals(0.0001): (100, 900)}
    counts |= {Signals(0.01, values=1): (20, 20)}
    rows = [([claim], label) for claim, own in counts.items() for label in [True] * own[0] + [False] * own[1]]
    fitted = fit_calibration(*zip(*rows, strict=True), Calibration())
    assert (fitted.contradiction, fitted.values) == (pytest.approx(math.log(9), abs=0.1), 3)


def test_a_fit_goes_by_the_weakest_claim_and_not_by_how_many_rows_are_true():
    rows = [([Signals(0.999), Signals(0.9)], True)] * 300 + [([Signals(0.9)], False)] * 100 + [([], False)]
    assert fit_calibration(*zip(*rows, strict=True), Calibration())(Signals(0.9)) == pytest.approx(0.5, abs=0.02)


def test_learns_and_the_command_uses_its_calibration(trainer, eros, extractor, tmp_path):
    run = trainer(max_steps=60, eval_on_start=True)
    run.train()
    results = json.loads((tmp_path / "run/eval_results.json").read_text())
    assert results["start"]["eval_balanced_accuracy"] < 0.9 and results["saved"]["eval_balanced_accuracy"] == 1
    assert Checker(tmp_path / "run", extractor=extractor).threshold == results["saved"]["eval_threshold"] == 0.5
    rows, flags = tiny.write_jsonl(tmp_path / "a.jsonl", tiny.judged(48)[32:]), ["--extractor", extractor, "--json"]
    assert json.loads(eros("check", rows, "--checker", tmp_path / "run", "--score", *flags).out)["auc"] == 1
    scores, labels, metrics = run.predict(tiny.judged(2))
    documents, texts = ([found[name] for found in tiny.judged(2)] for name in ("document", "prediction"))
    assert [s.score for s in Checker(tmp_path / "run", extractor=extractor)(documents, texts)] == pytest.approx(
        scores, abs=0.02
    )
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


def test_only_the_top_layers_get_an_adapter(trainer):
    trained = [name for name, w in trainer(trained_layers=1, use_peft=True).model.named_parameters() if w.requires_grad]
    assert {name.partition(".layer.")[2][:1] for name in trained} - {""} == {"1"}
    assert all("lora_" in name for name in trained)


@pytest.mark.parametrize("options", [{}, {"use_peft": True}], ids=str)
def test_the_default_start_has_the_adapter_but_a_run_that_began_without_it_goes_on_so(
    options, extractor, tmp_path, monkeypatch
):
    base = tiny.save_nli(tmp_path / "base").removeprefix("nli:")
    shipped = tiny.save_shipped(tmp_path / "shipped", base, tiny.save_encoder(tmp_path / "encoder"))
    monkeypatch.setattr(entailment, "BASE_MODEL", base)
    monkeypatch.setattr(entailment, "SHIPPED", shipped)

    def train(name, resumed=None, **start):
        common = {"max_steps": 4, "save_steps": 2, "learning_rate": 3e-3, "use_cpu": True, "extractor": extractor}
        args = CheckerConfig(output_dir=tmp_path / name, **common, **options, **start)
        CheckerTrainer(args=args, train_dataset=tiny.judged(16)).train(resumed)
        return entailment.CheckerSettings.read(tmp_path / name)

    assert train("new") == entailment.CheckerSettings.read(shipped)
    assert train("old", model_name_or_path=base) == train("resumed", tmp_path / "old/checkpoint-2")
    assert (
        tiny.distance(tmp_path / "old", tmp_path / "resumed") == 0 < tiny.distance(tmp_path / "old", tmp_path / "new")
    )


@pytest.mark.parametrize("use_peft", [False, True])
def test_a_run_that_began_from_the_former_default_goes_on_with_its_own_base(use_peft, extractor, tmp_path, monkeypatch):
    former = tiny.save_nli(tmp_path / "former").removeprefix("nli:")
    encoder = str(tiny.save_encoder(tmp_path / "encoder"))
    monkeypatch.setattr(entailment, "FORMAT_VERSION", 3)
    monkeypatch.setattr(entailment, "BASE_MODEL", former)
    monkeypatch.setattr(entailment, "SHIPPED", tiny.save_shipped(tmp_path / "shipped", former, encoder))

    def train(name, resumed=None):
        common = {"max_steps": 4, "save_steps": 2, "learning_rate": 3e-3, "use_cpu": True, "extractor": extractor}
        args = CheckerConfig(output_dir=tmp_path / name, use_peft=use_peft, **common)
        CheckerTrainer(args=args, train_dataset=tiny.judged(16)).train(resumed)

    train("old")
    larger = tiny.save_nli(tmp_path / "larger", hidden_size=48).removeprefix("nli:")
    monkeypatch.setattr(entailment, "BASE_MODEL", larger)
    monkeypatch.setattr(entailment, "SHIPPED", tiny.save_shipped(tmp_path / "new", larger, encoder))
    monkeypatch.setattr(entailment, "FORMAT_VERSION", 4)
    monkeypatch.setattr(migrations, "_FORMER_CHECKER", {"model_name_or_path": former, "sentence_encoder": encoder})
    train("resumed", tmp_path / "old/checkpoint-2")
    assert tiny.distance(tmp_path / "old", tmp_path / "resumed") <= (1e-5 if use_peft else 0)
    assert tiny.distance(tmp_path / "old", tmp_path / "old/checkpoint-2") > 1e-4


def test_the_recipes_token_head_learns_the_wrong_words_and_stays_with_a_checker_trained_from_it(extractor, tmp_path):
    rows = [
        row | {"evidence_sentences": row["document"], "wrong_words": None if row["faithful"] else "never"}
        for row in tiny.judged(16)
    ]
    common = {"learning_rate": 1e-2, "use_cpu": True, "extractor": extractor, "warmup_steps": 0}
    start = tiny.save_nli(tmp_path / "start")
    args = CheckerConfig(model_name_or_path=start, output_dir=tmp_path / "marking", max_steps=30, **common)
    MarkingTrainer(args=args, train_dataset=rows).train()
    common |= {"learning_rate": 1e-5, "model_name_or_path": tmp_path / "marking", "output_dir": tmp_path / "tuned"}
    CheckerTrainer(args=CheckerConfig(max_steps=1, **common), train_dataset=tiny.judged(16)).train()
    false = next(row for row in rows if not row["faithful"])
    for folder in ("marking", "tuned"):
        checker = Checker(tmp_path / folder, extractor=extractor, threshold=1)
        assert [words.text for words in checker(false["document"], false["prediction"]).claims[0].spans] == ["never"]
    (tmp_path / "tuned" / entailment.HEAD_FILE).unlink()
    with pytest.raises(ErosError, match="cannot load it"):
        Checker(tmp_path / "tuned", extractor=extractor)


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
