"""The names of the files in a model's or a run's folder."""

import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from eros.data.run_options import CONFIG_FILE
from eros.model.settings import PICKER_FILE, SETTINGS_FILE
from eros_extraction.eepd import storage as eepd
from eros_rewards.claims import entailment

HEAD_FILE = "copy_head.safetensors"
ADAPTER_FILE = "adapter_model.safetensors"
UNMERGED_FILE = "model_adapter.safetensors"
MERGED_FILE = "merged_adapter.tensors"  # vLLM would take a file that ends in .safetensors for the model's weights.
BASE_FOLDER = "base"
EXPORT_FOLDER = "ctranslate2"
EXTRACTOR_FOLDER = re.compile(r"extractor(-[0-9]+)?")
METRICS_FILE = "metrics.jsonl"
SAMPLES_FILE = "samples.jsonl"
RESULTS_FILE = "eval_results.json"
DATA_FILE = "training_data.json"
CARD_FILE = "README.md"
VALUE_HEAD_FILE = "value_head.safetensors"

SETTINGS_FILES = (SETTINGS_FILE, eepd.SETTINGS_FILE, entailment.SETTINGS_FILE)
_HEADS = (HEAD_FILE, eepd.HEAD_FILE, entailment.HEAD_FILE)
_WEIGHTS = (*_HEADS, PICKER_FILE, ADAPTER_FILE, UNMERGED_FILE, MERGED_FILE, "model.safetensors")
_SHARDS = (f"model-{'[0-9]' * 5}-of-{'[0-9]' * 5}.safetensors", "model.safetensors.index.json")
_CONFIGS = ("adapter_config.json", "config.json", "generation_config.json")
_TOKENIZER = ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja")
PROCESSOR_FILES = ("processor_config.json", "preprocessor_config.json", "video_preprocessor_config.json")
MODEL_NAMES = (*SETTINGS_FILES, *_WEIGHTS, *_SHARDS, *_CONFIGS, *_TOKENIZER, *PROCESSOR_FILES)
"""The files that make a folder a model. Another model's must not stay beside them."""
RUN_FILES = (METRICS_FILE, SAMPLES_FILE, RESULTS_FILE, DATA_FILE, VALUE_HEAD_FILE, CARD_FILE, CONFIG_FILE)
EXPORT_TITLE = "A summarizer, exported by eros"

_CHECKPOINT = re.compile(r"checkpoint-([0-9]+)")


def matching(folder: Path, patterns: Iterable[str]) -> list[Path]:
    """Return the entries of `folder` that match a pattern, broken links included."""
    entries = sorted(folder.iterdir()) if folder.is_dir() else []
    return [path for pattern in patterns for path in entries if path.match(pattern)]


def checkpoint_step(path: Path) -> int | None:
    """Return the step in a checkpoint's name, or None for a name that no run gives, such as `checkpoint-2-backup`."""
    return int(found[1]) if (found := _CHECKPOINT.fullmatch(path.name)) else None


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
