"""What can be known without one: no tensor is left on the CPU, the host seldom waits, and a step is one graph."""

import fake_gpu
import pytest
import tiny
import torch
from fake_gpu import FakeGPU
from transformers import TrainingArguments

from eros import (
    Checker,
    CheckerConfig,
    CheckerTrainer,
    DPOConfig,
    DPOTrainer,
    ExtractorConfig,
    ExtractorTrainer,
    PPOConfig,
    PPOTrainer,
    SFTConfig,
    SFTTrainer,
    Summarizer,
)
from eros.data.batches import PAD
from eros.generation.sampler import StaticSteps, sample_rollouts, sample_step

ROWS = [row | {"document": row["document"] + " every day." * at} for at, row in enumerate(tiny.pairs())]
GROUPS = torch.tensor([0, 0, 1, 1])


@pytest.fixture
def on_gpu(monkeypatch):
    def enter():
        monkeypatch.setattr(TrainingArguments, "device", property(lambda args: args._setup_devices and fake_gpu.DEVICE))
        monkeypatch.setenv("ACCELERATE_TORCH_DEVICE", str(fake_gpu.DEVICE))
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "a stand-in")
        monkeypatch.setattr(torch, "compile", lambda function, **options: function)
        return FakeGPU()

    return enter


def length(completions, **kwargs):
    return [len(text) / 50 for text in completions]


def test_the_stand_in_notices_a_stray_tensor_and_a_wait():
    with FakeGPU() as gpu:
        ones = torch.ones(2).to("cuda") * 2
        assert ones.device.type == "cuda" and ones[ones > 0].tolist() == [2, 2] and len(gpu.waits) == 2
        for stray in (lambda: ones + torch.ones(2), lambda: torch.ones(3)[ones.long()], ones.numpy):
            with pytest.raises((RuntimeError, TypeError), match=r"two devices|numpy"):
                stray()


STAGES = "sft sft-t5 ppo ppo-lora ppo-static dpo checker extractor chat-sft chat-grpo chat-rloo chat-dpo".split()


@pytest.mark.parametrize("stage", STAGES)
def test_a_stage_ends_with_the_weights_that_it_gets_on_a_cpu(
    on_gpu, stage, trained, trained_chat, models, extractor, tmp_path
):
    nli, encoder = tiny.save_nli(tmp_path / "nli"), tiny.save_encoder(tmp_path / "encoder")

    def train(name):
        common = {"output_dir": tmp_path / name, "max_steps": 2, "optim": "sgd", "learning_rate": 0.02, "use_cpu": True}
        common |= {"eval_steps": 2, "load_best_model_at_end": False, "per_device_train_batch_size": 3, "save_steps": 1}
        common |= {"max_tokens_per_batch": 200, "dataloader_num_workers": 1}  # Three rows make parts of two and one.
        tagged = common | {"extractor": extractor}
        sampled = tagged | {"temperature": 1.5, "max_target_length": 12}
        if stage == "checker":
            return CheckerTrainer(args=CheckerConfig(model_name_or_path=nli, **tagged), **both(tiny.judged(8))).train()
        if stage == "extractor":
            args = ExtractorConfig(model_name_or_path=encoder, **common)
            return ExtractorTrainer(args=args, **both(tiny.labeled(8))).train()
        if stage == "chat-sft":
            rows = [row | {"summary": f"with {row['summary']}"} for row in ROWS]
            return SFTTrainer(trained_chat, SFTConfig(**tagged), **both(rows)).train()
        if stage == "chat-dpo":
            return DPOTrainer(trained_chat, length, DPOConfig(**sampled | {"temperature": 2.0}), **both(ROWS)).train()
        if stage.startswith("chat"):
            args = PPOConfig(advantage_estimator=stage.removeprefix("chat-"), **sampled | {"temperature": 2.0})
            return PPOTrainer(trained_chat, length, args, **both(ROWS)).train()
        if stage == "dpo":
            return DPOTrainer(trained, length, DPOConfig(**sampled), **both(ROWS)).train()
        if stage.startswith("ppo"):
            sampled |= {"use_peft": True, "freeze_encoder": True} if "lora" in stage else {}
            sampled |= {"cache_implementation": "static"} if "static" in stage and name == "gpu" else {}
            return PPOTrainer(trained, length, PPOConfig(**sampled), **both(ROWS)).train()
        start = models["t5"] if "t5" in stage else trained
        return SFTTrainer(start, SFTConfig(relevance_weight=0.3, **tagged), **both(ROWS)).train()

    train("cpu")
    with on_gpu() as gpu:
        train("gpu")
    moved = tiny.distance(tmp_path / "gpu/checkpoint-2", tmp_path / "gpu/checkpoint-1")
    assert gpu.waits and tiny.distance(tmp_path / "cpu", tmp_path / "gpu") < 1e-5 < moved


def both(rows):
    return {"train_dataset": rows, "eval_dataset": tiny.unseen(rows[:3])}


def test_summaries_and_verdicts_are_those_of_a_cpu(trained, trained_chat, extractor, tmp_path, monkeypatch):
    # A random checker's scores are near ties, which a processor with bf16 would break in another way.
    monkeypatch.setattr("eros_rewards.claims.entailment.fastest_dtype", lambda device: torch.float32)
    nli, documents = tiny.save_nli(tmp_path), [row["document"].replace("Acme", "Fathom") for row in ROWS[:3]]

    def written(device):
        options = {"faithful": True, "verify": True, "checker": Checker(nli, extractor=extractor, device=device)}
        models = [Summarizer.from_pretrained(model, device=device) for model in (trained, trained_chat)]
        return [(text, text.verdict) for model in models for text in model(documents, exclude=["email"], **options)]

    with FakeGPU() as gpu:
        theirs = written("cuda")
    assert gpu.waits and theirs == written("cpu")


@pytest.mark.parametrize("frozen", [False, True])
def test_a_micro_batch_of_ppo_waits_twice_at_most(on_gpu, ppo, frozen):
    with on_gpu() as gpu:
        trainer, counts = ppo(rows=ROWS, num_generations=2, max_steps=1, freeze_encoder=frozen), []
        step = trainer.training_step

        def counted(*arguments, **options):
            gpu.waits.clear()
            step(*arguments, **options)
            counts.append(list(gpu.waits))

        trainer.training_step = counted
        trainer.train()
    assert list(map(len, counts)) == [1 + frozen] * 2, counts


def sampled(model, words, steps, static=None):
    sources, _ = tiny.batches(model, [*tiny.pairs(1), {"document": "to Acme " * words, "summary": "a"}])
    noise = torch.rand(4, 48, generator=torch.Generator().manual_seed(words))[:, :steps]
    found = sample_rollouts(model, sources.to(model.device), GROUPS.to(model.device), noise, 1.0, None, static)
    return found[0].cpu(), found[1].cpu()


@pytest.mark.parametrize("family", ["bart", "t5"])
def test_a_sampled_token_waits_once_in_eight_and_is_the_same(models, extractor, family):
    actions, log_probs = sampled(model := tiny.with_head(models[family], extractor), 1, 48)
    with FakeGPU() as gpu:
        sampled(model.to("cuda"), 1, 16)
        few = len(gpu.waits)
        same, near = sampled(model, 1, 48)
    assert torch.equal(same, actions) and torch.allclose(near, log_probs, atol=1e-4) and actions.shape[1] == 48
    assert 0 < len(gpu.waits) - 2 * few <= 32 / 8 + 1


@pytest.mark.parametrize("family", ["bart", "t5", "pegasus"])
def test_a_static_step_is_one_graph_for_all_lengths_and_samples_the_same(models, extractor, family, monkeypatch):
    monkeypatch.setattr("eros.model.backbones.base.uses_mkl_on_amd", lambda: False)  # Only a GPU compiles.
    model, graphs = tiny.with_head(models[family], extractor, relevance=True), []
    static = StaticSteps(model)
    torch.compiler.reset()
    static.step = torch.compile(
        sample_step, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True, dynamic=False
    )
    for words in (1, 30, 7):
        (actions, log_probs), (same, near) = sampled(model, words, 12), sampled(model, words, 12, static)
        assert (
            torch.equal(same, actions) and torch.allclose(near, log_probs, atol=1e-4) and (actions[:, 5] != PAD).any()
        )
    assert len(graphs) == 1


def test_rewards_run_before_the_host_waits_for_the_reference(on_gpu, ppo):
    def watching(completions, **kwargs):
        waits.append(len(gpu.waits))
        return length(completions)

    with on_gpu() as gpu:
        waits = []
        trainer = ppo(rows=ROWS, rewards=watching, max_steps=1)
        reference = trainer.sampler.reference.log_probs
        trainer.sampler.reference.log_probs = lambda *inputs: (reference(*inputs), gpu.waits.clear())[0]
        trainer.train()
    assert waits[0] > 0 == waits[1]
