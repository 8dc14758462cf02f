import json
import os
import subprocess
import sys
import threading

import datasets
import evaluate
import pytest
import tiny
import torch
from hub import Hub
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from transformers import GPT2Config, GPT2LMHeadModel
from trl import GRPOConfig, GRPOTrainer

from eros import EntityMetric, ErosError, Summarizer, load_reward


def test_the_metric_gives_the_scores_of_evaluate(eros, extractor, tmp_path):
    rows = [row | {"prediction": f"{tiny.NAMES[at % 3]} pays Cobalt" * (at > 0)} for at, row in enumerate(tiny.pairs())]
    expected = json.loads(
        eros("evaluate", tiny.write_jsonl(tmp_path / "a.jsonl", rows), "--extractor", extractor, "--json").out
    )
    metric = EntityMetric(extractor, keep_in_memory=True, cache_dir=str(tmp_path))
    predictions, references, sources = ([row[name] for row in rows] for name in ("prediction", "summary", "document"))
    scores = metric.compute(predictions=predictions, references=references, sources=sources)
    assert isinstance(metric, evaluate.Metric)
    assert scores == {name: value for name, value in expected.items() if not name.startswith("rouge")}
    for row in rows:
        metric.add(prediction=row["prediction"], reference=row["summary"], sources=row["document"])
    assert metric.compute() == scores
    alone = metric.compute(predictions=predictions, sources=sources)
    assert (0 < alone["src_p"] == scores["src_p"] < 100, "sum_r" in alone) == (True, False)
    with pytest.raises(ValueError, match="sources"):
        metric.compute(predictions=predictions, references=references)


@pytest.mark.parametrize(("stage", "name"), [("sft", "loss/tp"), ("ppo", "objective/kl")])
def test_tensorboard_gets_what_the_metrics_file_has(request, tmp_path, stage, name):
    request.getfixturevalue(stage)(report_to=["tensorboard"], validation=tiny.pairs(2), eval_steps=3).train()
    [file] = (tmp_path / stage).rglob("events.out.tfevents.*")
    events, lines = EventAccumulator(str(file)).Reload(), tiny.read_steps(tmp_path / stage / "metrics.jsonl")
    logged = {event.step: event.value for event in events.Scalars(f"train/{name}")}
    assert logged == pytest.approx({line["step"]: line[name] for line in lines})
    assert events.Scalars("eval/rougeL")[-1].value == pytest.approx(lines[-1]["eval_rougeL"])


def test_our_rewards_take_what_trl_passes(extractor):
    chat = [[{"role": "assistant", "content": text}] for text in ("Acme pays every day", "Acme pays Zorblax daily")]
    batch = {"prompts": ["Sum up for Zorblax"] * 2, "completions": chat, "summary": ["Acme gains"] * 2}
    assert load_reward("src_p", extractor=extractor)(**batch, document=["by Acme"] * 2) == [1, 0.5]
    assert load_reward("src_p=2", extractor=extractor)(**batch) == [0, 1]
    assert load_reward("entity", extractor=extractor)(**batch, article=["by Acme"] * 2) == pytest.approx([1, 0.8])
    assert load_reward("rouge_l")(prompts=["a"], completions=["b"], references=["b"]) == [1]
    with pytest.raises(ErosError, match="no summary column"):
        load_reward("rouge_l")(prompts=["a"], completions=["b"])


def test_trls_grpo_learns_from_our_rewards(extractor, tmp_path):
    torch.manual_seed(0)
    words = tiny.tokenizer("bart")
    ids = {"bos_token_id": 0, "eos_token_id": 2, "pad_token_id": 1}
    GPT2LMHeadModel(GPT2Config(vocab_size=len(words), n_embd=32, n_layer=1, n_head=2, **ids)).save_pretrained(
        tmp_path / "lm"
    )
    rows = datasets.Dataset.from_list([row | {"prompt": row["document"]} for row in tiny.pairs(1)] * 4)
    names = ["rouge_l", "conciseness", "entity", "src_p"]
    options = {"max_steps": 30, "learning_rate": 1e-2, "per_device_train_batch_size": 32, "max_completion_length": 6}
    options |= {"use_cpu": True, "bf16": False, "logging_steps": 10, "save_strategy": "no", "disable_tqdm": True}
    rewards = [load_reward(name, extractor=extractor) for name in names]
    args = GRPOConfig(tmp_path / "out", model_init_kwargs={"dtype": "float32"}, **options)
    trainer = GRPOTrainer(str(tmp_path / "lm"), rewards, args, rows, processing_class=words)
    trainer.train()
    first, _, last = trainer.state.log_history[:3]
    for name in ("rouge_l", "entity", "src_p"):
        assert last[f"rewards/{name}/mean"] > first[f"rewards/{name}/mean"] + 0.05


# In a process of its own, since the Hub's client reads its address when it is imported.
PUSH_AND_LOAD = """
import os, sys, tiny
from eros import ErosError, SFTConfig, SFTTrainer, Summarizer
from eros.cli.main import main
trained, document = sys.argv[1], tiny.pairs()[0]["document"]
options = dict(output_dir="model", max_steps=1, use_cpu=True, use_peft=True, push_to_hub=True, hub_private_repo=True)
try:
    SFTTrainer(trained, SFTConfig(**options), tiny.pairs(), tiny.unseen(tiny.pairs(2))).train()
except ErosError as error:
    print("cannot upload to model" in str(error), os.path.exists("model/metrics.jsonl"))
os.environ["HF_TOKEN"] = "right"
trainer = SFTTrainer(trained, SFTConfig(**options), tiny.pairs(), tiny.unseen(tiny.pairs(2)))
trainer.train()
print(Summarizer.from_pretrained("me/model")(document).to_dict())
trainer.args.hub_model_id = "team/other"
trainer.push_to_hub()
main(["push", trained, "team/other"])
print(Summarizer.from_pretrained("team/other")(document).to_dict())
"""


def test_a_model_is_pushed_without_the_users_data_and_loads_whole_by_its_name(trained, tmp_path):
    with Hub() as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        env = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        env |= {
            "HF_ENDPOINT": hub.url,
            "HF_HOME": str(tmp_path / "cache"),
            "HF_TOKEN": "wrong",
            "HF_HUB_DISABLE_XET": "1",
        }
        env |= {"PYTHONPATH": os.path.dirname(__file__), "NO_PROXY": "127.0.0.1"}
        done = subprocess.run(
            [sys.executable, "-c", PUSH_AND_LOAD, trained], env=env, cwd=tmp_path, capture_output=True, text=True
        )
        hub.shutdown()
    assert done.returncode == 0, done.stderr
    expected = [
        str(Summarizer.from_pretrained(folder)(tiny.pairs()[0]["document"]).to_dict())
        for folder in (tmp_path / "model", trained)
    ]
    assert done.stdout.splitlines() == ["True False", expected[0], f"{hub.url}/team/other", expected[1]]
    assert "'copied': True" in expected[0] and hub.private == {"me/model": True, "team/other": True}
    assert (tmp_path / "model/samples.jsonl").exists()
    assert not [name for name in hub.files["me/model"] if name.startswith(("samples", "checkpoint"))]
    assert [any(name.startswith(("base/", "adapter")) for name in files) for files in hub.files.values()] == [
        True,
        False,
    ]
