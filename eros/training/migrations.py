"""Reads what a checkpoint recorded, and brings a checkpoint of an earlier release up to date."""

import json
from pathlib import Path
from typing import Any

from eros.data.run_options import run_options
from eros.model import settings
from eros.model.loader import is_chat_model
from eros.training.config import RunConfig, SummarizerConfig
from eros.training.ppo.config import PPOConfig
from eros.training.sft.config import SFTConfig
from eros_rewards.claims.entailment import SMALL_MODEL

_UNRECORDED: dict[type, dict[str, Any]] = {
    RunConfig: {"bf16_if_supported": False, "freeze_encoder": False},
    SummarizerConfig: {"validation_split_percentage": 0, "max_eval_samples": 0, "checker": "none"},
    SFTConfig: {
        "ce_weight": 0.5,
        "tp_reduction": "mean",
        "unlikelihood_weight": 0.0,
        "repair_references": False,
        "check_references": False,
        "name_speakers": False,
        "adapter_weight": 1.0,
        "generation_encoder_repetition_penalty": 1.0,
        "generation_word_repetition_penalty": 0.0,
    },
    PPOConfig: {"num_train_epochs": 1.0, "lr_scheduler_type": "constant_with_warmup"},
}
"""A release that lacked one of these options ran as if the option had this value."""
_FORMER_CHECKER = {"model_name_or_path": SMALL_MODEL, "sentence_encoder": "sentence-transformers/all-MiniLM-L6-v2"}


def checkpoint_options(checkpoint: Path, given: RunConfig) -> dict[str, Any]:
    """Return the options that the checkpoint's run had, with those that its release did not record."""
    recorded = run_options(checkpoint)
    unrecorded = {
        name: value for kind, values in _UNRECORDED.items() if isinstance(given, kind) for name, value in values.items()
    }
    if "head_learning_rate" in recorded and is_chat_model(str(checkpoint)):  # It was recorded, and never used.
        del recorded["head_learning_rate"]
    if recorded.get("copy_head") == "mixture":
        unrecorded["backbone_weight"] = 0.0
    if isinstance(given, PPOConfig) and given.advantage_estimator == "gae":
        unrecorded["num_generations"] = 1
    if recorded.get("model_name_or_path") == "" and _format_version(checkpoint / "checker.json") == 3:
        recorded |= {name: recorded.get(name) or value for name, value in _FORMER_CHECKER.items()}
    return {name: value for name, value in (unrecorded | recorded).items() if name in given.options()}


def position_fields(stored: dict[str, Any]) -> dict[str, Any]:
    """Format 1 of `run_state.json` had three fields that are no longer needed, and lacked `processes` and `timed`."""
    return {name: value for name, value in stored.items() if name not in ("rows", "rows_per_step", "seed")}


def has_outdated_scores(checkpoint: Path) -> bool:
    """Return whether the checkpoint's validation scores are of a model that now decodes differently."""
    # Until format 6, a decoder read a copy as its mean embedding.
    return 0 < _format_version(checkpoint / settings.SETTINGS_FILE) < 6


def outdated_pairs(path: Path, args: SummarizerConfig) -> tuple[bool, bool]:
    """Return whether DPO's stored pairs may have outdated copy candidates, and outdated log-probabilities.

    In format 1, speakers were no candidates, and the reference read a mixture head's copies as mean embeddings.
    """
    recorded = run_options(path.parent)
    reads_alike = all(recorded.get(name) == getattr(args, name) for name in ("extractor", "max_source_length"))
    is_old = _format_version(path) == 1
    return is_old and reads_alike, is_old


def _format_version(path: Path) -> int:
    """Return the version of a stored file that has been read without error, or 0 if there is no such file."""
    return json.loads(path.read_bytes())["format_version"] if path.exists() else 0
