"""What a run writes about itself: sample summaries, its resolved config, its results and a model card."""

import json
from collections.abc import Iterable, Mapping
from enum import Enum
from pathlib import Path
from typing import Any

import yaml

import eros
from eros.data.tables import json_line
from eros.model.lora import has_adapter
from eros.model.spancopy import SpanCopyModel
from eros.training.config import RunConfig
from eros.training.run_folder import CARD_FILE, CONFIG_FILE, RESULTS_FILE, SAMPLES_FILE

_ONE_LAUNCH_ONLY = (
    "resume_from_checkpoint",
    "overwrite_output_dir",
    "disable_tqdm",
    "gradient_checkpointing",
)


def add_samples(folder: Path, samples: Iterable[Mapping[str, Any]]) -> None:
    with (folder / SAMPLES_FILE).open("a", encoding="utf-8") as file:
        file.writelines(json_line(sample) + "\n" for sample in samples)


def drop_samples_after(folder: Path, step: int) -> None:
    """Forget what an earlier try wrote beyond the checkpoint that is resumed, a cut-off last line included."""
    path = folder / SAMPLES_FILE
    if path.exists():
        lines = path.read_text(encoding="utf-8").splitlines(keepends=True)
        kept = [line for line in lines if line.endswith("\n") and json.loads(line)["step"] <= step]
        path.write_text("".join(kept), encoding="utf-8")


def write_config(folder: Path, args: RunConfig) -> None:
    """Every option as the run used it. The file serves as `--config`."""
    values = {name: _plain(getattr(args, name)) for name in args.options() if name not in _ONE_LAUNCH_ONLY}
    (folder / CONFIG_FILE).write_text(yaml.safe_dump(values, sort_keys=False), encoding="utf-8")


def write_results(folder: Path, results: Mapping[str, Any]) -> None:
    (folder / RESULTS_FILE).write_text(json.dumps(results, indent=2) + "\n", encoding="utf-8")


def write_card(folder: Path, model: SpanCopyModel, args: RunConfig, stage: str, scores: Mapping[str, float]) -> None:
    about: dict[str, Any] = {
        "library_name": "eros",
        "pipeline_tag": "summarization",
        "tags": ["eros", stage.lower()],
    }
    if not Path(args.model_name_or_path).exists():
        about["base_model"] = args.model_name_or_path
    facts = {
        "Copy head": model.settings.copy_head,
        "Trained with LoRA": "yes" if has_adapter(model) else "no",
        "Tokens read of a document": model.settings.max_source_length,
        "Most tokens in a summary": model.max_target_length,
        **{f"Validation `{name[5:]}`": f"{value:.4g}" for name, value in scores.items() if name.startswith("eval_")},
    }
    table = "".join(f"| {name} | {value} |\n" for name, value in facts.items())
    (folder / CARD_FILE).write_text(
        f"---\n{yaml.safe_dump(about)}---\n\n# A summarizer trained by {stage} with eros {eros.__version__}\n\n"
        '```python\nfrom eros import Summarizer\n\nSummarizer.from_pretrained("path/to/this/folder")(texts)\n```\n\n'
        f"| | |\n|---|---|\n{table}\n`{CONFIG_FILE}` has every option of the run. Load the model with eros: "
        "transformers alone leaves out the copy head. A summary can still name an entity that its source lacks, "
        "or give a real one the wrong role.\n",
        encoding="utf-8",
    )


def _plain(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if value is None or type(value) in (str, int, float, bool):
        return value
    return f"{value.__module__}:{value.__qualname__}" if hasattr(value, "__qualname__") else str(value)
