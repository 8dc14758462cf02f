"""Finds eros's files, by their exact names, in a folder from a release that wrote no manifest."""

import json
from contextlib import suppress
from pathlib import Path

from eros.data.run_options import CONFIG_FILE
from eros.model import folder as files
from eros.model.settings import SETTINGS_FILE
from eros_extraction.loader import parse_spec

_IN_CHECKPOINTS = (
    "optimizer.pt scheduler.pt scaler.pt trainer_state.json run_state.json ppo_state.json dpo_pairs.json "
    "rng_state.pth .superseded latest zero_to_fp32.py global_step[0-9]*"
).split()
_IN_CTRANSLATE2 = (SETTINGS_FILE, "config.json", "model.bin", "vocabulary.json", "shared_vocabulary.json")
_RECORD_MARKS = {
    CONFIG_FILE: ["\nlora_alpha:"],
    files.CARD_FILE: ["\nlibrary_name: eros\n", f"\n# {files.EXPORT_TITLE}\n"],
    files.METRICS_FILE: ['{"step": '],
    files.SAMPLES_FILE: ['{"step": '],
    files.DATA_FILE: ['"format_version"'],
    files.RESULTS_FILE: ['"step": '],
}
"""Users give their own files these names too. A record that eros wrote has one of these texts near its start."""


def older_files(folder: Path) -> tuple[list[Path], list[Path]]:
    """Return the model's files and subfolders, and the run's records."""
    model = []
    records = [folder / name for name, marks in _RECORD_MARKS.items() if _has_mark(folder / name, marks)]
    if any(_has_mark(folder / name, ['"format_version"']) for name in files.SETTINGS_FILES):
        model = files.matching(folder, [*files.MODEL_NAMES, *_extractor_folders(folder)])
        if _has_mark(folder / "config.json", ['"is_encoder_decoder": true']):
            model = [path for path in model if path.name != "chat_template.jinja"]
        if (folder / files.ADAPTER_FILE).exists():
            model += files.matching(folder / files.BASE_FOLDER, files.MODEL_NAMES)
        if (folder / files.EXPORT_FOLDER / SETTINGS_FILE).exists():
            model += files.matching(folder / files.EXPORT_FOLDER, _IN_CTRANSLATE2)
        records += files.matching(folder, [files.VALUE_HEAD_FILE])
        if "checkpoint-" in folder.name:
            records += files.matching(folder, _IN_CHECKPOINTS)
    elif folder / CONFIG_FILE not in records:
        return [], [path for path in records if path.name == files.CARD_FILE]
    if (metrics := folder / files.METRICS_FILE).is_file() and not metrics.stat().st_size:
        records.append(metrics)
    return model, records


def is_eros_card(path: Path) -> bool:
    """Return whether the file is a model card that eros wrote, which a user may have added to."""
    return path.name == files.CARD_FILE and _has_mark(path, _RECORD_MARKS[files.CARD_FILE])


def _has_mark(path: Path, marks: list[str]) -> bool:
    if not path.is_file():
        return False
    with path.open(encoding="utf-8", errors="replace") as file:
        start = file.read(20_000)
    return any(mark in start for mark in marks)


def _extractor_folders(folder: Path) -> list[str]:
    with suppress(OSError, ValueError, KeyError, TypeError):
        parts = parse_spec(json.loads((folder / SETTINGS_FILE).read_bytes())["extractor"])
        return [name for part in parts if files.EXTRACTOR_FOLDER.fullmatch(name := part.name.partition("/")[0])]
    return []
