import math
import os
import signal

import pytest
import tiny
import torch
import trl
from datasets import Dataset
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainerCallback

from eros import ChatSFTTrainer, DPOConfig, DPOTrainer, ErosError, PPOConfig, SFTConfig, SFTTrainer, Summarizer
from eros.training.chat import rl
from eros.training.launch import parse_config
from eros.training.sft.setup import collate


def short(completions, **kwargs):
    return [-len(text) / 10 for text in completions]


def logs(trainer):
    return tiny.read_steps(f"{trainer.args.output_dir}/metrics.jsonl")


@pytest.fixture
def stages(sft, ppo, chat, trained_chat, extractor, tmp_path):
    def dpo(name, rows=None, **options):
        options = {"max_steps": 3, "learning_rate": 1e-3, "logging_steps": 1, "temperature": 2.0} | options
        args = DPOConfig(output_dir=tmp_path / name, use_cpu=True, **options)
        return DPOTrainer(trained_chat, short, args, rows or tiny.pairs())

    def rl(name, rewards=short, **options):
        return ppo(name, trained_chat, rewards, **{"num_generations": 4, "temperature": 2.0} | options)

    return {
        "sft": lambda name, **options: sft(name, chat, **{"prompt": "say it:"} | options),
        "grpo": rl,
        "rloo": lambda name, **options: rl(name, advantage_estimator="rloo", **options),
        "dpo": dpo,
    }


def test_with_ce_weight_1_the_loss_is_that_of_trls_own_trainer(stages, chat, tmp_path):
    ours = stages["sft"](
        "ours", ce_weight=1.0, max_steps=1, per_device_train_batch_size=4, gradient_accumulation_steps=2
    )
    ours.train()
    # Without the line break that the template has after a turn, which a model never gets to write.
    words = AutoTokenizer.from_pretrained(
        chat,
        chat_template=tiny.CHAT_TEMPLATE.replace(
            "<|end|>\n", "<|end|>{% if message.role == 'user' %}{{ '\\n' }}{% endif %}"
        ),
    )
    rows = [
        {
            "prompt": [{"role": "user", "content": f"say it:\n\n{row['document']}"}],
            "completion": [{"role": "assistant", "content": row["summary"]}],
        }
        for row in tiny.pairs()
    ]
    args = trl.SFTConfig(
        tmp_path / "trl", max_steps=1, use_cpu=True, bf16=False, save_strategy="no", dataloader_pin_memory=False
    )
    theirs = trl.SFTTrainer(chat, args, train_dataset=Dataset.from_list(rows), processing_class=words).train()
    assert logs(ours)[0]["loss"] == pytest.approx(theirs.training_loss, rel=1e-5)


def test_the_penalty_is_that_of_the_other_family(trained_chat, sft):
    rows = [row | {"summary": "with " + row["summary"]} for row in tiny.pairs()]
    trainer = sft("tp", trained_chat, rows, max_steps=1, per_device_train_batch_size=4, gradient_accumulation_steps=2)
    with torch.no_grad():
        loss, terms = SFTTrainer.compute_loss(trainer, trainer.setup.model, collate(trainer.setup.train[:]), True)
        assert trainer.validation_loss(trainer.setup.model, trainer.setup.train) == pytest.approx(loss.item())
    trainer.train()
    expected = {"loss": loss.item(), **{name: term.item() for name, term in terms.items()}}
    assert {name: logs(trainer)[0][name] for name in expected} == pytest.approx(expected, rel=1e-3)
    assert expected["loss/tp"] > 0.01


def test_a_lora_run_loads_in_plain_transformers_and_its_checkpoints_in_eros(stages, tmp_path):
    trainer = stages["sft"]("lora", use_peft=True, max_steps=30, validation=tiny.pairs(2), eval_steps=15)
    trainer.train()
    folder, document = tmp_path / "lora", tiny.pairs()[0]["document"]
    words = AutoTokenizer.from_pretrained(folder)
    message = [{"role": "user", "content": f"say it:\n\n{document}"}]
    inputs = words.apply_chat_template(message, add_generation_prompt=True, return_tensors="pt")
    written = AutoModelForCausalLM.from_pretrained(folder).generate(**inputs)[0, inputs.input_ids.shape[1] :]
    best = Summarizer.from_pretrained(trainer.state.best_model_checkpoint)(document)
    assert (
        words.decode(written, skip_special_tokens=True).strip() == Summarizer.from_pretrained(folder)(document) == best
    )
    assert logs(trainer)[-1]["eval_loss"] < logs(trainer)[0]["loss"] - 0.2
    assert "pipeline_tag: text-generation" in (folder / "README.md").read_text()
    again = parse_config(
        SFTConfig, ["--config", str(folder / "run_config.yaml"), "--output_dir", str(tmp_path / "again")]
    )
    assert SFTTrainer(args=again, train_dataset=tiny.pairs(), eval_dataset=tiny.pairs(2)).args.prompt == "say it:"


@pytest.mark.parametrize("stage", ["grpo", "rloo"])
def test_stage_two_learns_its_reward_and_says_what_it_runs(stages, stage, caplog):
    caplog.set_level("INFO", "eros")
    trainer = stages[stage]("run", max_steps=10, learning_rate=1e-2, kl_coef=0.01, missing_eos_penalty=0.0)
    trainer.train()
    first, last = logs(trainer)[0], logs(trainer)[-1]
    assert last["rewards/short"] > first["rewards/short"] + 1
    assert first["objective/scores"] == first["rewards/short"]
    assert first["objective/kl"] == pytest.approx(0, abs=1e-4) and last["objective/kl"] > 0.5
    assert f"TRL has no PPO, so its {stage.upper()}Trainer" in caplog.text
    assert isinstance(trainer, getattr(trl, f"{stage.upper()}Trainer"))


@pytest.mark.parametrize("stage", ["grpo", "rloo"])
def test_neither_dropout_nor_reading_prompts_in_parts_changes_stage_two(stages, stage, tmp_path, monkeypatch):
    options = {"use_peft": True, "max_steps": 2, "optim": "sgd", "learning_rate": 0.1}
    stages[stage]("whole", lora_dropout=0.0, **options).train()
    stages[stage]("still", **options | {"learning_rate": 0.0}).train()
    monkeypatch.setattr(rl, "_CPU_PREFILL_TOKENS", 5)
    stages[stage]("parts", lora_dropout=0.5, **options).train()
    assert tiny.same_weights(tmp_path / "whole", tmp_path / "parts", 1e-5)
    assert not tiny.same_weights(tmp_path / "whole", tmp_path / "still", 1e-4)


def test_stage_two_makes_no_copy_of_a_rewards_model(stages):
    copies = []

    class Judge:
        def __call__(self, completions, **kwargs):
            return short(completions)

        def __getstate__(self):
            copies.append(self)
            return {}

    trainer = stages["grpo"]("run", Judge(), max_steps=1)
    trainer.train()
    assert logs(trainer)[0]["rewards/Judge"] < 0 and not copies


def test_dpo_learns_to_prefer_the_chosen(stages):
    rows = [row | {"chosen": row["summary"][:-9], "rejected": row["summary"]} for row in tiny.pairs()]
    trainer = stages["dpo"]("run", rows, max_steps=6, use_peft=True, learning_rate=1e-2)
    trainer.train()
    assert logs(trainer)[0]["loss"] == pytest.approx(math.log(2), abs=1e-4)
    assert logs(trainer)[-1]["rewards/accuracies"] == 1 and logs(trainer)[-1]["loss"] < 0.4


def test_a_plugin_gets_the_document_and_its_row(stages):
    seen = []

    def plugin(prompts, completions, references, source_entities, id, log_metric, **kwargs):
        seen.extend(zip(id, prompts, references, (found[0].text for found in source_entities), strict=True))
        log_metric("own", 7)
        return short(completions)

    trainer = stages["grpo"]("run", plugin, max_steps=1, gradient_accumulation_steps=2)
    seen.clear()
    trainer.train()
    rows = [(r["id"], r["document"], r["summary"], name) for r, name in zip(tiny.pairs(), tiny.NAMES, strict=True)]
    assert sorted(seen) == sorted(rows * 4)
    assert logs(trainer)[0]["own"] == 7


@pytest.mark.parametrize(("stage", "lora"), [("sft", True), ("grpo", False), ("rloo", True), ("dpo", False)])
def test_a_resumed_run_equals_an_unbroken_one(stages, stage, lora, tmp_path):
    options = {"max_steps": 5, "save_steps": 3, "per_device_train_batch_size": 3, "use_peft": lora}
    (whole := stages[stage]("whole", **options)).train()
    (resumed := stages[stage]("resumed", **options)).train(tmp_path / "whole/checkpoint-3")
    assert tiny.distance(tmp_path / "whole", tmp_path / "resumed") == 0
    assert [row["loss"] for row in logs(whole)] == [row["loss"] for row in logs(resumed)]
    assert tiny.distance(tmp_path / "whole/checkpoint-3", tmp_path / "whole/checkpoint-5") > 1e-4


@pytest.mark.parametrize("stage", ["sft", "grpo"])
def test_an_older_checkpoint_that_recorded_a_rate_for_heads_resumes(stages, stage, tmp_path):
    stages[stage]("old", max_steps=1).train()
    record = tmp_path / "old/checkpoint-1/run_config.yaml"
    record.write_text(record.read_text().replace("head_learning_rate: null", "head_learning_rate: 0.0005"))
    assert "head_learning_rate: 0.0005" in record.read_text()
    assert stages[stage]("resumed", max_steps=2).train(record.parent).global_step == 2


def test_a_signal_saves_the_step_and_an_epoch_takes_every_row(stages, tmp_path):
    class Signal(TrainerCallback):
        def on_step_end(self, args, state, control, **kwargs):
            os.kill(os.getpid(), signal.SIGTERM)

    options = {"max_steps": -1, "num_train_epochs": 1, "per_device_train_batch_size": 3, "bf16": True}
    with pytest.raises(SystemExit):
        stages["sft"]("run", callbacks=[Signal()], **options).train()
    assert (tmp_path / "run/checkpoint-1").is_dir()
    assert stages["sft"]("run", **options).train(True).global_step == 3


def test_a_dry_run_changes_and_writes_nothing(stages, tmp_path, capsys):
    trainer = stages["grpo"]("run", dry_run=True)
    before = {name: weights.clone() for name, weights in trainer.model.state_dict().items()}
    trainer.train()
    assert all(torch.equal(weights, before[name]) for name, weights in trainer.model.state_dict().items())
    assert "steps: 3" in capsys.readouterr().out and not list(tmp_path.glob("run/*"))


def test_trls_own_options_pass_through(stages, tmp_path):
    (config := tmp_path / "config.yaml").write_text("loss_type: dr_grpo\ntop_p: 0.5\n")
    flags = [
        "--config",
        str(config),
        "--top_p",
        "0.9",
        "--mask-truncated-completions",
        "--beta=0",
        "--num_iterations",
        "2",
    ]
    trainer = stages["grpo"]("run", trl_options=parse_config(PPOConfig, flags).trl_options, max_steps=4)
    trainer.train()
    theirs = trainer.args
    assert (theirs.loss_type, theirs.top_p, theirs.mask_truncated_completions, theirs.beta) == ("dr_grpo", 0.9, True, 0)
    assert ["rewards/short" in row for row in logs(trainer)] == [True, False, True, False]
    assert trainer.state.epoch == 2


@pytest.mark.parametrize(
    ("stage", "options", "error"),
    [
        ("sft", {"copy_head": "mixture"}, "a chat model can have no copy head"),
        ("sft", {"freeze_encoder": True}, "freeze_encoder has no meaning for a chat model"),
        ("sft", {"relevance_weight": 0.1}, "relevance_weight has no meaning"),
        ("sft", {"trl_options": {"packing": True}}, "packing cannot be handed to TRL"),
        ("grpo", {"advantage_estimator": "gae"}, "TRL has no PPO"),
        ("grpo", {"vf_coef": 0.5}, "vf_coef has no meaning"),
        ("grpo", {"gradient_accumulation_steps": 5}, "must divide"),
        ("grpo", {"trl_options": {"top_p": "high"}}, "top_p is 'high'"),
        ("grpo", {"trl_options": {"beta": 0.1}, "kl_coef": 0.2}, "Keep one"),
        ("grpo", {"trl_options": {"use_vllm": True}}, r"cannot start \(vLLM"),
        ("rloo", {"trl_options": {"scale_rewards": "none"}}, "not an option of TRL's RLOOConfig"),
    ],
)
def test_an_option_without_meaning_is_refused_before_anything_is_written(stages, stage, options, error, tmp_path):
    with pytest.raises(ErosError, match=error):
        stages[stage]("run", **options).train()
    assert not list(tmp_path.glob("run/*"))


def test_trls_options_are_refused_for_the_other_family(ppo):
    with pytest.raises(ErosError, match="use_vllm is an option of TRL, which trains only chat models"):
        ppo(trl_options={"use_vllm": True})


def test_a_subclass_of_the_chat_trainer_keeps_its_overrides(chat, extractor, tmp_path):
    class NoLoss(ChatSFTTrainer):
        def compute_loss(self, *arguments, **options):
            return 0 * super().compute_loss(*arguments, **options)

    args = SFTConfig(output_dir=tmp_path, extractor=extractor, max_steps=1, use_cpu=True)
    NoLoss(chat, args, tiny.pairs()).train()
    assert tiny.distance(chat, tmp_path) == 0
    with pytest.raises(ErosError, match=r"Use or subclass eros\.ChatSFTTrainer"):
        type("Mine", (SFTTrainer,), {})(chat, args, tiny.pairs())


def test_lora_trains_on_a_bf16_base_and_is_merged_without_rounding(stages, chat, tmp_path):
    trainer = stages["sft"]("run", use_peft=True, bf16=True, max_steps=1, learning_rate=1e-5)
    kinds = {(weights.requires_grad, weights.dtype) for weights in trainer.model.parameters()}
    assert kinds == {(False, torch.bfloat16), (True, torch.float32)}
    trainer.train()
    start, merged = (
        AutoModelForCausalLM.from_pretrained(folder).model.layers[0].mlp for folder in (chat, tmp_path / "run")
    )
    change = merged.up_proj.weight - start.up_proj.weight.bfloat16()
    assert merged.up_proj.weight.dtype == torch.float32 and (change != 0).float().mean() > 0.9
    assert change.abs().max() < 1e-4
