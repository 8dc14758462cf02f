"""Trains a row, writes its summaries and scores them, each unless it is done."""

import json
import time
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock

from benchmarks.tables.plan import Plan, Row
from benchmarks.tables.scores import score
from benchmarks.tables.states import StatesOnDisk
from eros import ExtractorConfig, ExtractorTrainer, PPOConfig, PPOTrainer, SFTConfig, SFTTrainer, Summarizer
from eros.data.columns import Columns
from eros.data.examples import Example, examples_of
from eros.data.picker import text_at
from eros.data.tables import read_table, write_table
from eros.evaluation.data_table import supported_rows
from eros.evaluation.systems import paired
from eros.model.settings import ModelSettings
from eros.terminal import log
from eros_extraction.loader import load_extractor

_DECODED_AT_ONCE = 100
"""Counting each beam."""
_STAGES: dict[str, Any] = {
    "sft": (SFTConfig, SFTTrainer),
    "ppo": (PPOConfig, PPOTrainer),
    "extractor": (ExtractorConfig, ExtractorTrainer),
}


def scores_of(plan: Plan, row: Row, split: str) -> dict[str, Any] | None:
    """`rows`, with the scores of each, and `minutes`; or None if they are missing or out of date."""
    return _recorded(plan.out / f"{row.name}.{split}.json", _writing(plan, row, split))


def ensure_scored(plan: Plan, row: Row, split: str) -> None:
    if row.stage == "extractor":
        ensure_trained(plan, row)
        return
    if scores_of(plan, row, split) or (row.predictions and split != "test"):
        return
    model = ensure_trained(plan, row)
    log.info(f"Scoring {row.name} on {plan.file(split)}.")
    examples = _examples(plan.file(split))
    texts = _summaries(plan, row, model, examples)
    # These are for `eros compare`, and for reading.
    written = [{"id": example.id, "prediction": text} for example, text in zip(examples, texts, strict=True)]
    write_table(plan.out / f"{row.name}.{split}.jsonl", ["id", "prediction"], written)
    minutes = (_recorded(plan.out / f"{row.name}.json", plan.settings(row)) or {}).get("minutes")
    rows = score(examples, texts, _extractor(plan), plan.independent, by_sets="src_p_sets" in plan.columns)
    _record(plan.out / f"{row.name}.{split}.json", _writing(plan, row, split), {"minutes": minutes, "rows": rows})


def ensure_trained(plan: Plan, row: Row) -> str | None:
    """Returns the row's model, if it has one."""
    start = ensure_trained(plan, plan.rows[row.start]) if row.start else row.model
    if not row.stage:
        return start
    record = plan.out / f"{row.name}.json"
    with FileLock(record.with_suffix(".lock")):
        if not _recorded(record, plan.settings(row)):
            log.info(f"Training {row.name}.")
            _record(record, plan.settings(row), {"minutes": _train(plan, row, start) / 60})
    return str(plan.out / row.name)


def _extractor(plan: Plan) -> str:
    """Its spec, once it is trained."""
    if plan.extractor not in plan.rows:
        return plan.extractor
    return f"eepd:{ensure_trained(plan, plan.rows[plan.extractor])}"


def _train(plan: Plan, row: Row, start: str | None) -> float:
    """Returns the processor's seconds, without tagging and without the passes of a frozen encoder."""
    options = plan.settings(row)["options"] | {
        "train_file": _filtered(plan) if row.filtered else plan.file("train", row.stage),
        "output_dir": plan.out / row.name,
        "overwrite_output_dir": True,
        "save_only_model": True,
        "bf16": plan.bf16,
        "use_cpu": not torch.accelerator.is_available(),
    }
    if options.get("eval_strategy") != "no":
        options["validation_file"] = plan.file("validation", row.stage)
    options |= {"model_name_or_path": start} if start else {}
    options |= {"extractor": _extractor(plan)} if row.stage == "sft" and "extractor" not in row.options else {}
    config, kind = _STAGES[row.stage or ""]
    trainer = kind(args=config(**options))
    states = StatesOnDisk(plan.out / "states")
    if options.get("freeze_encoder"):
        trainer.model.backbone.state_cache = states
    began = time.process_time()
    trainer.train()
    return time.process_time() - began - states.cpu_seconds


def _filtered(plan: Plan) -> Path:
    kept = supported_rows(_examples(plan.file("train")), load_extractor(_extractor(plan)), "text")
    write_table(path := plan.out / "filtered.jsonl", list(kept[0].row), [example.row for example in kept])
    return path


def _summaries(plan: Plan, row: Row, model: str | None, examples: list[Example]) -> list[str]:
    if row.predictions:
        given = examples_of(read_table(plan.data / row.predictions, Columns()), Columns(), need=["prediction"])
        return paired(examples, given, [e.prediction or "" for e in given], ("the test rows", row.predictions))
    if model is None:
        return [" ".join(example.document.split()[: row.first_words]) for example in examples]
    if row.picks and (picker := ModelSettings.read(Path(model)).picker):
        return [text_at(e.document, picker.pick(e.document)) for e in examples]
    documents = max(1, _DECODED_AT_ONCE // row.decoding.get("num_beams", 1))
    summarizer = Summarizer.from_pretrained(model, dtype="bfloat16" if plan.bf16 else "float32", batch_size=documents)
    if row.headless:
        summarizer.model.drop_head()
    summarizer.model.backbone.state_cache = StatesOnDisk(plan.out / "states")
    return list(map(str, summarizer([example.document for example in examples], **row.decoding)))


def _examples(path: Path) -> list[Example]:
    return examples_of(read_table(path, Columns()), Columns(), need=["summary"])


def _writing(plan: Plan, row: Row, split: str) -> list[Any]:
    return [plan.settings(row), plan.digest(split), row.decoding, row.headless, row.first_words, row.predictions]


def _recorded(path: Path, settings: Any) -> dict[str, Any] | None:
    found = json.loads(path.read_text()) if path.exists() else None
    return found if found and found["settings"] == settings else None


def _record(path: Path, settings: Any, found: dict[str, Any]) -> None:
    scratch = path.with_suffix(".partial")
    scratch.write_text(json.dumps({"settings": settings, **found}))
    scratch.replace(path)
