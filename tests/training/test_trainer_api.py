"""The methods, arguments and options of `transformers.Trainer` work on eros's trainers."""

import inspect
import json

import numpy as np
import optuna
import pytest
import tiny
import torch
import yaml
from transformers import AutoModelForSeq2SeqLM, EarlyStoppingCallback, Trainer, TrainerCallback

from eros import ErosError, ExtractorConfig, ExtractorTrainer, PPOConfig, PPOTrainer, SFTConfig, SFTTrainer
from eros.evaluation.systems import system_of

STAGES = {"sft": SFTTrainer, "ppo": PPOTrainer, "eepd": ExtractorTrainer}
CALLED_BY_THE_LOOP = (
    "training_step compute_loss compute_loss_context_manager autocast_smart_context_manager create_optimizer "
    "create_scheduler get_optimizer_cls_and_kwargs get_decay_parameter_names evaluate log save_model "
    "get_train_dataloader get_total_train_batch_size train"
).split()


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return tiny.save_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(params=STAGES)
def build(request, trained, encoder, tmp_path):
    """Builds a subclass with the given `methods`. Other keywords are `Trainer`'s."""

    def trainer(methods=None, options=None, name="run", model=trained, **arguments):
        kind = type("Mine", (STAGES[request.param],), methods or {})
        options = {"output_dir": tmp_path / name, "max_steps": 2, "eval_steps": 2, "use_cpu": True} | (options or {})
        options = {"learning_rate": 1e-3, "logging_steps": 1, "warmup_steps": 0} | options
        if request.param == "eepd":
            args = ExtractorConfig(model_name_or_path=encoder, **options)
            return kind(args=args, train_dataset=tiny.labeled(64), eval_dataset=trainer.rows, **arguments)
        data = {"train_dataset": tiny.pairs(16), "eval_dataset": trainer.rows}
        sampled = {"temperature": 2.0, "rewards": tiny.PAPERS_REWARDS}
        args = PPOConfig(**sampled, **options) if request.param == "ppo" else SFTConfig(**options)
        return kind(model, args=args, **data, **arguments)

    trainer.stage, trainer.kind = request.param, STAGES[request.param]
    trainer.rows = tiny.unseen(tiny.labeled(3) if request.param == "eepd" else tiny.pairs(3))
    return trainer


def weights(trainer):
    return torch.cat([part.detach().flatten() for part in trainer.model.parameters()])


def test_the_hooks_that_eros_overrides_are_still_trainers():
    hooks = ["_save_checkpoint", "_load_from_checkpoint", "_load_optimizer_and_scheduler", "_get_train_sampler"]
    assert all(f"self.{name}" in inspect.getsource(Trainer) for name in hooks)


def test_the_loop_calls_each_method_that_can_be_overridden(build):
    called = set()

    def spy(name):
        def method(self, *arguments, **options):
            called.add(name)
            return getattr(super(type(self), self), name)(*arguments, **options)

        return method

    build({name: spy(name) for name in CALLED_BY_THE_LOOP}).train()
    assert called == set(CALLED_BY_THE_LOOP)


def test_what_would_never_be_called_is_refused(build):
    with pytest.raises(ErosError, match="eros never calls prediction_step"):
        build({"prediction_step": lambda self: None})
    with pytest.raises(ErosError, match=r"does not take compute_loss_func. Override compute_loss"):
        build(compute_loss_func=print)


@pytest.mark.parametrize(
    ("build", "options"),
    [(stage, {"dataloader_num_workers": 1}) for stage in ("sft", "ppo", "eepd")]
    + [("eepd", {"torch_compile_backend": "eager"})]
    + [pytest.param(stage, {"torch_compile_backend": "eager"}, marks=pytest.mark.slow) for stage in ("sft", "ppo")],
    indirect=["build"],
    ids=str,
)
def test_trainers_own_options_change_no_result(build, options):
    theirs, plain = build(options=options), build(name="plain")
    theirs.train(), plain.train()
    assert torch.allclose(weights(theirs), weights(plain), atol=1e-5)
    if "torch_compile_backend" in options:
        assert isinstance(theirs.model_wrapped, torch._dynamo.OptimizedModule)
    else:
        assert theirs.get_train_dataloader().num_workers == 1


def test_hub_token_is_sent_and_never_written(build, monkeypatch, tmp_path):
    tokens = []
    monkeypatch.setattr("eros.model.sharing.make_repository", lambda *arguments: tokens.append(arguments[-1]))
    monkeypatch.setattr("eros.model.sharing.push", lambda *arguments: tokens.append(arguments[-1]))
    build(options={"push_to_hub": True, "hub_token": "hf_secret"}).train()
    assert tokens == ["hf_secret"] * 2
    assert not any(b"hf_secret" in path.read_bytes() for path in (tmp_path / "run").rglob("*") if path.is_file())


@pytest.mark.parametrize("build", ["sft", "eepd"], indirect=True)
def test_a_trial_of_hyperparameter_search_is_the_run_that_its_options_give(build, tmp_path):
    rates = [1e-2, 1e-4]
    metric = {"metric_for_best_model": "loss" if build.stage == "sft" else "f1"}
    trainer = build(options=metric)
    best = trainer.hyperparameter_search(
        lambda trial: {"learning_rate": trial.suggest_categorical("learning_rate", rates)},
        n_trials=2,
        sampler=optuna.samplers.GridSampler({"learning_rate": rates}),
    )
    alone = build(options=metric | best.hyperparameters, name="alone")
    alone.train()
    assert tiny.distance(tmp_path / f"run/run-{best.run_id}", tmp_path / "alone") == 0
    assert (
        best.objective == alone.state.best_metric and tiny.distance(tmp_path / "run/run-0", tmp_path / "run/run-1") > 0
    )
    with pytest.raises(ErosError, match="hyperparameter_search does not take depth"):
        trainer.hyperparameter_search(lambda trial: {"depth": 9}, n_trials=1)


def test_model_init_gives_each_trial_its_model(bart, extractor, tmp_path):
    trials = []

    def model_init(trial):
        trials.append(trial and trial.number)
        return AutoModelForSeq2SeqLM.from_pretrained(bart)

    args = SFTConfig(output_dir=tmp_path, extractor=extractor, max_steps=1, max_target_length=8, use_cpu=True)
    trainer = SFTTrainer(None, args, tiny.pairs(), tiny.unseen(tiny.pairs(2)), model_init=model_init)
    trainer.hyperparameter_search(lambda trial: {"ce_weight": trial.suggest_float("ce_weight", 0, 1)}, n_trials=2)
    assert trials == [None, 0, 1] and (tmp_path / "run-1/eros.json").exists()


def test_a_trainer_keeps_its_precision_when_another_config_is_made(sft):
    half, full = sft("half", bf16=True), sft("full")
    SFTConfig()
    half.train(), full.train()
    (again := sft("again", bf16=True)).train()
    assert torch.equal(weights(half), weights(again)) and not torch.equal(weights(half), weights(full))


def test_transformers_early_stopping_sees_each_new_best(sft):
    values = iter([1, 2, 3, 3, 9])
    trainer = sft(validation=tiny.pairs(2), eval_steps=1, max_steps=5, callbacks=[EarlyStoppingCallback()])
    trainer.compute_metrics = lambda given: {"rougeL": next(values)}
    assert (trainer.train().global_step, trainer.state.best_global_step) == (4, 3)


def test_compute_loss_decides_the_update_and_sfts_validation_loss(build):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        loss, terms = build.kind.compute_loss(self, model, inputs, True, num_items_in_batch)
        assert all(name.startswith(("loss/", "policy/", "val/")) for name in terms)
        return 0 * loss + 7

    mine, plain = build({"compute_loss": compute_loss}), build(name="plain")
    before = weights(mine)
    mine.train(), plain.train()
    assert torch.equal(weights(mine), before) and not torch.equal(weights(plain), before)
    assert mine.evaluate().get("eval_loss") == (7 if build.stage == "sft" else None)


def test_a_training_step_that_calls_the_accelerator_trains_as_ours_does(build):
    def training_step(self, model, inputs, num_items_in_batch=None):
        model.train(build.stage != "ppo")
        loss = self.compute_loss(model, inputs, num_items_in_batch=num_items_in_batch)
        self.accelerator.backward(loss)
        return loss.detach()

    options = {"gradient_accumulation_steps": 2, "optim": "sgd"}
    mine, plain = build({"training_step": training_step}, options), build(None, options, "plain")
    mine.train(), plain.train()
    assert torch.equal(weights(mine), weights(plain))
    assert [logs.get("grad_norm") for logs in mine.state.log_history] == [
        logs.get("grad_norm") for logs in plain.state.log_history
    ]


@pytest.mark.parametrize("way", ["create_optimizer", "optimizer_cls_and_kwargs"])
def test_an_optimizer_of_the_users_own_takes_the_steps(build, way):
    def create_optimizer(self):
        self.optimizer = torch.optim.RMSprop(self.model.parameters(), lr=0.003)

    own = (
        {"methods": {way: create_optimizer}}
        if way == "create_optimizer"
        else {way: (torch.optim.RMSprop, {"lr": 0.003})}
    )
    trainer = build(**own)
    trainer.train()
    assert tiny.read_steps(f"{trainer.args.output_dir}/metrics.jsonl")[0]["learning_rate"] == 0.003
    assert isinstance(trainer.optimizer.optimizer, torch.optim.RMSprop) and trainer.optimizer.state


@pytest.mark.parametrize("build", ["sft", "ppo"], indirect=True)
def test_optimizers_are_used_and_take_on_the_new_heads(build, bart, caplog):
    model = AutoModelForSeq2SeqLM.from_pretrained(bart)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    trainer = build(model=model, optimizers=(optimizer, schedule), options={"max_target_length": 8})
    trainer.train()
    assert [logs["learning_rate"] for logs in trainer.state.log_history if "learning_rate" in logs] == [0.01, 0.005]
    head = trainer.model.head.gate[-1] if build.stage == "sft" else trainer.policy.value_head
    assert head.weight.any() and "join its first group" in caplog.text
    with pytest.raises(ErosError, match="holds weights that are not this trainer's"):
        build(name="other", optimizers=(optimizer, None)).train()


def test_compute_metrics_is_logged_and_can_pick_the_best_checkpoint(build):
    values, seen = iter([9, 5, 1] if build.stage != "eepd" else [5, 1]), []
    options = {"eval_steps": 1, "metric_for_best_model": "mine"}
    trainer = build(options=options, compute_metrics=lambda given: seen.append(given) or {"mine": next(values)})
    trainer.train()
    assert [row["eval_mine"] for row in tiny.read_steps(f"{trainer.args.output_dir}/metrics.jsonl")] == [5, 1]
    assert (trainer.state.best_global_step, len(seen[0].predictions), len(seen[0].label_ids)) == (1, 3, 3)
    with pytest.raises(ErosError, match=r"metric_for_best_model is 'mine'. Set it to one of .*other"):
        build(options=options, name="other", compute_metrics=lambda given: {"other": 1}).train()


@pytest.mark.parametrize("build", ["sft", "ppo"], indirect=True)
def test_predict_gives_the_tokens_of_the_summaries_with_or_without_references(build):
    trainer, summaries = build(), [row["summary"] for row in build.rows]
    predictions, labels, metrics = trainer.predict(build.rows, num_beams=2)
    for ids in (predictions, np.where(labels == -100, 1, labels)):
        assert trainer.processing_class.batch_decode(ids, skip_special_tokens=True) == summaries
    assert (metrics["test_rougeL"], trainer.state.log_history) == (100, [])
    bare = trainer.predict([{"document": row["document"]} for row in build.rows])
    assert (bare.predictions.tolist(), bare.label_ids, bare.metrics["test_src_p"]) == (predictions.tolist(), None, 100)
    assert (
        trainer.evaluate(build.rows[:2], metric_key_prefix="few", max_target_length=2)["few_unfinished_summaries"] == 2
    )
    with pytest.raises(ErosError, match=r"does not take max_length. Use num_beams, max_target_length"):
        trainer.predict(build.rows, max_length=5)


@pytest.mark.parametrize("build", ["eepd"], indirect=True)
def test_the_extractor_predicts_entities_and_other_rows_leave_its_threshold(build):
    trainer = build(options={"max_steps": 80, "eval_steps": 80, "learning_rate": 5e-3})
    trainer.train()
    threshold, rows = trainer.model.settings.threshold, tiny.labeled(3)[1:]
    found, labels, metrics = trainer.predict(rows)
    assert found == labels != [[], []] and metrics["test_f1"] == 100
    assert trainer.evaluate(eval_dataset=rows[:1])["eval_rows"] == 1 and trainer.model.settings.threshold == threshold
    with pytest.raises(ErosError, match=r"evaluate\(eval_dataset=rows\)"):
        trainer.evaluate(rows)


def test_the_model_card_is_written_and_later_saves_keep_what_was_given(build, tmp_path):
    trainer = build()
    trainer.create_model_card(license="mit", tags="legal", model_name="Mine")
    trainer.save_model(tmp_path / "saved")
    for folder in ("run", "saved"):
        _, front, text = (tmp_path / folder / "README.md").read_text().split("---\n", 2)
        assert (yaml.safe_load(front)["license"], yaml.safe_load(front)["tags"][-1]) == ("mit", "legal")
        assert text.startswith("\n# Mine")
    with pytest.raises(ErosError, match="create_model_card does not take dataset_args"):
        trainer.create_model_card(dataset_args="x")


def test_the_helpers_that_transformers_scripts_call_work(build, tmp_path, capsys):
    trainer = build(options={"lr_scheduler_type": "constant"})
    trainer.train()
    metrics = trainer.evaluate()
    trainer.log_metrics("eval", metrics), trainer.save_metrics("eval", metrics), trainer.save_state()
    assert "eval_rows" in capsys.readouterr().out
    assert json.loads((tmp_path / "run/trainer_state.json").read_text())["global_step"] == 2
    assert system_of(str(tmp_path / "run"), [], [], []).recorded.get("src_p") == metrics.get("eval_src_p")
    assert trainer.get_learning_rates()[0] == 1e-3 and trainer.get_optimizer_group()[0]
    assert 0 < trainer.get_num_trainable_parameters() <= len(weights(trainer))


def test_every_callback_event_fires(build, monkeypatch):
    events, names = [], [name for name in vars(TrainerCallback) if name.startswith("on_")]
    spy = type("Spy", (TrainerCallback,), {n: lambda *a, n=n, **given: events.append((n, given)) for n in names})
    monkeypatch.setattr("eros.model.sharing.push", lambda *arguments: "there")
    trainer = build(options={"gradient_accumulation_steps": 2}, callbacks=[spy()])
    trainer.train(), trainer.predict(build.rows), trainer.push_to_hub()
    fired, updates = [name for name, _ in events], 4 if build.stage == "ppo" else 2
    assert set(fired) == set(names)
    assert [fired.count(f"on_{name}") for name in ("substep_end", "pre_optimizer_step", "optimizer_step")] == [
        updates
    ] * 3
    assert dict(events)["on_optimizer_step"]["optimizer"] is trainer.optimizer is not None
    assert isinstance(trainer.pop_callback(spy), spy)
    assert (trainer.get_sp_size(), trainer.get_cp_size(), trainer.get_tp_size(), trainer.end()) == (1, 1, 1, None)
