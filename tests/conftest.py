import logging
import os
from types import SimpleNamespace

os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.path.dirname(__file__), os.environ.get("PYTHONPATH")]))
os.environ["GOMP_SPINCOUNT"] = "0"  # Or a subprocess's idle threads spin, on the cores that the other tests need.

import pytest
import tiny
import torch
from chat_server import serving
from huggingface_hub import try_to_load_from_cache
from hypothesis import settings

from eros import PPOConfig, PPOTrainer, SFTConfig, SFTTrainer
from eros.cli.main import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
tiny.speed_up()


def pytest_runtest_setup(item):
    for name in (name for mark in item.iter_markers("pretrained") for name in mark.args):
        if not isinstance(try_to_load_from_cache(name, "model.safetensors"), str):
            stop = pytest.fail if os.environ.get("EROS_TESTS_NEED_MODELS") else pytest.skip
            stop(f"{name} has not been downloaded, as `.ci/run` does")


@pytest.fixture(scope="session", autouse=True)
def own_caches(tmp_path_factory):
    os.environ["EROS_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def messages_reach_pytest():
    logger = logging.getLogger("eros")
    logger.handlers.clear()
    logger.propagate = True


@pytest.fixture(autouse=True)
def default_matmul_backend():
    """A command that runs in this process chooses for all of it."""
    yield
    torch.backends.mkldnn.matmul.fp32_precision = "none"


@pytest.fixture(scope="session")
def extractor(tmp_path_factory):
    return tiny.save_extractor(tmp_path_factory.mktemp("extractor"))


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    return {family: tiny.save_model(tmp_path_factory.mktemp(family), family) for family in tiny.FAMILIES}


@pytest.fixture(scope="session")
def bart(models):
    return models["bart"]


@pytest.fixture(scope="session")
def trained(bart, extractor, tmp_path_factory):
    """The folder of a model that knows `tiny.pairs()` by heart."""
    folder = tmp_path_factory.mktemp("trained")
    args = SFTConfig(
        output_dir=folder, extractor=extractor, max_steps=150, learning_rate=1e-2, max_target_length=20, use_cpu=True
    )
    SFTTrainer(bart, args, tiny.pairs()).train()
    return str(folder)


@pytest.fixture(scope="session")
def chat(tmp_path_factory):
    return tiny.save_chat_model(tmp_path_factory.mktemp("chat"), tie_word_embeddings=True)


@pytest.fixture(scope="session")
def trained_chat(chat, extractor, tmp_path_factory):
    """The folder of a chat model that knows `tiny.pairs()` by heart."""
    folder, options = tmp_path_factory.mktemp("trained_chat"), {"max_steps": 120, "learning_rate": 1e-2}
    args = SFTConfig(
        output_dir=folder, extractor=extractor, prompt="say it:", max_target_length=20, use_cpu=True, **options
    )
    SFTTrainer(chat, args, tiny.pairs()).train()
    return str(folder)


@pytest.fixture
def sft(bart, extractor, tmp_path):
    """Builds a trainer that writes to `tmp_path / name`. Its validation documents differ from any that it trains on."""

    def build(name="sft", model=bart, rows=None, validation=None, callbacks=None, **options):
        options = {"max_steps": 3, "learning_rate": 1e-2, "logging_steps": 1, "use_cpu": True} | options
        options = {"eval_on_start": False, "checker": "none", "extractor": extractor} | options
        args = SFTConfig(output_dir=tmp_path / name, **options)
        return SFTTrainer(
            model, args, rows or tiny.pairs(), validation and tiny.unseen(validation), callbacks=callbacks
        )

    return build


@pytest.fixture
def ppo(trained, extractor, tmp_path):
    def build(name="ppo", model=trained, rewards=tiny.PAPERS_REWARDS, rows=None, validation=None, **options):
        options = {
            "max_steps": 3,
            "learning_rate": 1e-3,
            "temperature": 1.5,
            "max_target_length": 12,
            "checker": "none",
            "num_generations": 1 if options.get("advantage_estimator", "gae") == "gae" else None,
            "use_cpu": True,
        } | options
        args = PPOConfig(output_dir=tmp_path / name, extractor=extractor, **options)
        return PPOTrainer(model, rewards, args, rows or tiny.pairs(), validation and tiny.unseen(validation))

    return build


@pytest.fixture
def chat_server(monkeypatch):
    with serving(monkeypatch) as server:
        yield server


@pytest.fixture
def eros(capsys):
    """Runs the command in this process."""

    def run(*arguments):
        capsys.readouterr()
        try:
            main([str(argument) for argument in arguments])
            status = 0
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run
