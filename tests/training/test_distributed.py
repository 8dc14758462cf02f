"""Two processes, started by `accelerate launch` with our own files, against one."""

import json
import os
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import tiny

from eros import ErosError, PPOConfig, PPOTrainer
from eros.training.shards import check_launcher

ROOT, SCRIPT = Path(__file__).parents[2], Path(__file__).with_name("scenarios.py")
SCENARIOS = runpy.run_path(str(SCRIPT))
ALIKE, RESUMED = SCENARIOS["ALIKE"], SCENARIOS["RESUMED"]
BY_RANK = {"entropy", "mean_token_accuracy", "logits/chosen", "logits/rejected", "num_tokens", "rewards/accuracies"}
"""TRL averages the first four over micro-batches of unlike sizes, and counts the tokens of a part that has no weight.
At step 1, rounding decides the last."""
DEEPSPEED = Path(sys.prefix, "deepspeed")
NO_DEEPSPEED = pytest.mark.skipif(not DEEPSPEED.is_dir(), reason="`make test-slow` installs DeepSpeed for this test")

pytestmark = pytest.mark.xdist_group("ranks")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def start(config, *arguments, port=None):
    flags = ["--config_file", ROOT / f"accelerate_configs/{config}.yaml"] if config else []
    command = [
        Path(sys.executable).with_name("accelerate"),
        "launch",
        *flags,
        "--main_process_port",
        port or free_port(),
    ]
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("OMP_", "ACCELERATE_"))}
    paths = [ROOT / "tests", *[DEEPSPEED] * ("deepspeed" in str(config)), os.environ.get("PYTHONPATH")]
    environment["PYTHONPATH"] = os.pathsep.join(map(str, filter(None, paths)))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(list(map(str, [*command, *arguments])), env=environment, **pipes)


def ended(process):
    try:
        return (*process.communicate(timeout=300), process.returncode)
    finally:
        process.terminate()


@pytest.fixture(scope="module")
def folders(trained, trained_chat, models, extractor, tmp_path_factory):
    dropout = tiny.save_model(tmp_path_factory.mktemp("dropout"), dropout=0.1)
    encoder = str(tiny.save_encoder(tmp_path_factory.mktemp("encoder"), dropout=0.0))
    return {
        "chat": trained_chat,
        "trained": trained,
        "extractor": extractor,
        "dropout": dropout,
        "encoder": encoder,
        "nli": str(tiny.save_nli(tmp_path_factory.mktemp("nli"))),
        "t5": models["t5"],
        "bart": models["bart"],
    }


@pytest.fixture(scope="module")
def one(folders, tmp_path_factory):
    out = tmp_path_factory.mktemp("one")
    for name, (build, options) in ALIKE.items():
        build(folders, output_dir=out / name, **options).train()
    return out


@pytest.fixture(
    scope="module",
    params=["multi_cpu", "fsdp", pytest.param("deepspeed_zero3", marks=[NO_DEEPSPEED, pytest.mark.slow])],
)
def two(request, folders, tmp_path_factory):
    out = tmp_path_factory.mktemp(request.param)
    _, err, status = ended(start(request.param, SCRIPT, json.dumps(folders), out))
    assert status == 0, err
    return out


def test_two_processes_end_with_the_weights_logs_and_samples_of_one(folders, one, two):
    for name in ALIKE:
        if two.name.startswith("multi_cpu") or name not in SCENARIOS["UNSHARDED"]:
            assert_alike(one, two, name, folders["chat"] if "chat" in name else two / name / "checkpoint-1")


def assert_alike(one, two, name, earlier):
    assert tiny.distance(one / name, two / name) < 1e-5, name
    # Or both could have stood still. A policy that can only stop has no gradient, and rightly does.
    moved = tiny.distance(two / name, earlier, ignoring="value_head")
    assert moved < 1e-6 if name == "mute" else moved > 1e-4
    ours, theirs = (tiny.read_steps(folder / name / "metrics.jsonl") for folder in (one, two))
    for row, other in zip(ours, theirs, strict=True):
        for key in row.keys() - BY_RANK:
            assert row[key] == pytest.approx(other[key], abs=2e-4, rel=1e-3), (name, key)
    if name not in ("eepd", "checker"):
        assert theirs[-1]["eval_rows"] == (5 if name in ("sft", "ppo") else 7)
        results = json.loads((two / name / "eval_results.json").read_text())
        assert results.get("all_rows", results["saved"])["eval_rows"] == 7
        samples = [
            [(s["id"], s["prediction"]) for s in tiny.read_jsonl(f / name / "samples.jsonl")] for f in (one, two)
        ]
        assert samples[0] == samples[1]
    assert (name == "mute") == (theirs[-1].get("completions/empty") == 1)


@pytest.mark.parametrize("name", RESUMED)
def test_they_resume_exactly(two, name):
    assert (
        tiny.distance(two / name, two / f"{name}-resumed") == 0 < tiny.distance(two / name, two / name / "checkpoint-2")
    )


def test_one_process_resumes_from_the_checkpoint_of_two(folders, two, tmp_path):
    build, options = RESUMED["ppo-adam"]
    trainer = build(folders, output_dir=tmp_path, **options | {"max_steps": 2})
    if "deepspeed" in two.name:
        with pytest.raises(ErosError, match="resumes only under DeepSpeed"):
            trainer.train(two / "ppo-adam/checkpoint-2")
        return
    trainer.train(two / "ppo-adam/checkpoint-2")
    assert tiny.distance(tmp_path, two / "ppo-adam/checkpoint-2") == 0
    moments = trainer.optimizer.state.items()
    assert moments and all(state["exp_avg"].shape == weights.shape and state["step"] > 2 for weights, state in moments)


def test_a_signal_or_a_failing_reward_on_one_rank_stops_both_and_saves(two):
    for rank in (0, 1):
        endings = json.loads((two / f"endings-{rank}.json").read_text())
        assert endings["signal"] == endings["ppo-signal"] == "143"
        assert "reward fails_on_last_rank raised ZeroDivisionError" in endings["reward"]
        assert "ZeroDivisionError" in endings["chat"]
    for name in ("signal", "ppo-signal", "reward", "chat-reward"):
        assert [path.name for path in (two / name).glob("checkpoint-*")] == ["checkpoint-1"]


def test_two_processes_resolve_the_recipe_of_one(folders, two):
    assert json.loads((two / "endings-0.json").read_text())["recipes"] == SCENARIOS["default_recipes"](folders)


def test_a_run_that_goes_on_with_fewer_processes_keeps_its_rows_per_step(folders, two, tmp_path):
    if "deepspeed" not in two.name:
        args = PPOConfig(tmp_path, resume_from_checkpoint=two / "ppo-adam/checkpoint-2", use_cpu=True)
        trainer = PPOTrainer(None, SCENARIOS["length"], args, SCENARIOS["ROWS"])
        assert trainer.args.per_device_train_batch_size == 6 and trainer.train().global_step == 3


def test_the_ranks_split_their_batches_unequally(two):
    first, second = (json.loads((two / f"endings-{rank}.json").read_text())["parts"] for rank in (0, 1))
    for name in {"sft", "ppo-groups", "dpo", "checker", "chat-sft"} & first.keys():
        assert first[name] != second[name], name


def test_a_rank_that_waits_for_an_upload_keeps_hearing_from_the_first(two):
    address, exchanges = json.loads((two / "endings-1.json").read_text())["upload"]
    assert address == "uploaded" and exchanges > 3


@pytest.mark.slow
def test_a_recipe_on_two_machines_ends_on_both_when_a_reward_fails_on_one(folders, tmp_path):
    options = ["--model_name_or_path", folders["trained"], "--output_dir", tmp_path / "run", "--max_steps", 99]
    options += [
        "--train_file",
        tiny.write_jsonl(tmp_path / "a.jsonl", tiny.pairs()),
        "--rewards",
        f"{SCRIPT}:fails_on_last_rank",
    ]
    port = free_port()
    flags = [["--machine_rank", rank, "--num_processes", 2, ROOT / "recipes/ppo.py", *options] for rank in (0, 1)]
    results = list(map(ended, [start("multi_node", *arguments, port=port) for arguments in flags]))
    for _, err, status in results:
        assert status != 0 and "error: reward fails_on_last_rank raised ZeroDivisionError" in err
    assert ["PPO on 2 processes" in err for _, err, _ in results] == [True, False]
    assert len(tiny.read_steps(tmp_path / "run/metrics.jsonl")) == 1


@pytest.mark.slow
def test_evaluate_gives_seven_rows_in_order_from_two_processes(eros, trained, tmp_path):
    command = ["evaluate", tiny.write_jsonl(tmp_path / "a.jsonl", SCENARIOS["ROWS"][:7]), "--model", trained, "--json"]
    out, err, status = ended(start("multi_gpu", "-m", "eros", *command, "--per-row", tmp_path / "two.jsonl"))
    assert (status, out) == (0, eros(*command, "--per-row", tmp_path / "one.jsonl").out), err
    assert tiny.read_jsonl(tmp_path / "two.jsonl") == tiny.read_jsonl(tmp_path / "one.jsonl")


@pytest.mark.slow
def test_summarize_writes_in_order_from_two_processes_though_one_leaves_rows_out(eros, trained, tmp_path):
    rows = [{"id": at, "document": f"Acme sends it to {'all' if at in (1, 3) else 'Dunmore'}."} for at in range(140)]
    command = ["summarize", tiny.write_jsonl(tmp_path / "a.jsonl", rows), "--model", trained, "--entities", "Dunmore"]
    _, err, status = ended(start("multi_gpu", "-m", "eros", *command, "--output", tmp_path / "two.jsonl"))
    assert status != 0 and "2 of the inputs failed" in err
    eros(*command, "--output", tmp_path / "one.jsonl")
    written = tiny.read_jsonl(tmp_path / "two.jsonl")
    assert written == tiny.read_jsonl(tmp_path / "one.jsonl") and len(written) == 138


@pytest.mark.slow
def test_asking_for_two_processes_and_getting_one_is_said():
    _, err, _ = ended(start(None, "--cpu", "--num_processes", 2, ROOT / "recipes/sft.py"))
    assert "started one. Give it --config_file accelerate_configs/multi_cpu.yaml" in err


@pytest.mark.parametrize(
    ("environment", "message"),
    [
        ({"ACCELERATE_USE_FSDP": "true", "FSDP_VERSION": "1"}, "fsdp_version 2"),
        ({"ACCELERATE_USE_FSDP": "true", "FSDP_VERSION": "2", "FSDP_CPU_RAM_EFFICIENT_LOADING": "1"}, "to false"),
        ({"ACCELERATE_USE_MEGATRON_LM": "true"}, "does not split a layer"),
    ],
)
def test_what_cannot_work_is_refused(monkeypatch, environment, message):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(ErosError, match=message):
        check_launcher()
