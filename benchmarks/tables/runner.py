"""Train a table's systems, score them with `eros evaluate`, and compare them with `eros compare`."""

import hashlib
import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import yaml

from benchmarks.tables import metrics
from benchmarks.tables.markdown import COLUMNS
from benchmarks.tables.plan import Plan, System
from eros import ErosError
from eros.data.columns import Columns
from eros.data.examples import examples_of
from eros.data.picker import text_at
from eros.data.tables import read_table
from eros.model.settings import ModelSettings
from eros.terminal import log


def eros(*arguments: object) -> str:
    """Run an eros command in a new process, and return its standard output."""
    done = subprocess.run([sys.executable, "-m", "eros", *map(str, arguments)], stdout=subprocess.PIPE, text=True)
    if done.returncode:
        raise ErosError(f"`eros {arguments[0]}` failed. Run this command again to go on from there.")
    return done.stdout


@dataclass(frozen=True)
class Runner:
    plan: Plan
    data: Path
    out: Path
    split: str
    bf16: bool

    def compare(self, name: str) -> list[dict[str, Any]]:
        """Return a system's entry in the JSON of `eros compare` against each of its baselines, or else alone."""
        own = self.mean_scores(name)
        comparisons = [[self.mean_scores(baseline), own] for baseline in self.plan.systems[name].against] or [[own]]
        return [json.loads(eros("compare", *files, "--json"))["systems"][-1] for files in comparisons]

    def mean_scores(self, name: str) -> Path:
        """Write each row's mean scores over the system's seeds, in the format of `eros evaluate --per-row`."""
        runs = [_read_rows(self.scores(name, seed)) for seed in self.plan.systems[name].seeds]
        rows = []
        for of_seeds in zip(*runs, strict=True):
            row = dict(of_seeds[0])
            for score in row.keys() - {"id"}:
                if numbers := [other[score] for other in of_seeds if type(other[score]) in (int, float)]:
                    row[score] = fmean(numbers)
            rows.append(row)
        return _write_rows(self.out / f"{name}.{self.split}.jsonl", rows)

    def scores(self, name: str, seed: int) -> Path:
        """Score one seed of a system, and return the file of its rows."""
        system = self.plan.systems[name]
        model = self.model(name, seed)
        extractor = self._extractor()
        rows = _write_rows(self.out / "rows.jsonl", self._rows(system, model))
        flags = ["--extractor", extractor, *system.flags.split()]
        if model and not system.picks:
            flags += ["--model", model, "--dtype", "bfloat16" if self.bf16 else "float32"]
        wanted = [score for column in self.plan.columns for score in COLUMNS[column].scores]
        if added := [f"{metrics.__name__}:{score}" for score in wanted if score in metrics.NAMES]:
            flags += ["--metrics", *added]
        file = self.out / f"{name}-{seed}.{self.split}.jsonl"
        _run_once(file, ["evaluate", rows, *flags, "--per-row", file], [rows, _stamp(model), _stamp(extractor)])
        return file

    def model(self, name: str, seed: int) -> str | None:
        """Make a system's model if it needs making, and return its folder or name."""
        system = self.plan.systems[name]
        start = self.model(system.start, seed) if system.start in self.plan.systems else system.start
        if not system.command:
            return start
        folder = self.out / f"{name}-{seed}"
        if system.command == "export":
            _run_once(folder, ["export", start, folder], [_stamp(start)])
            return str(folder)

        train_file = self._file(system.train_file or f"{self.plan.set}/train{self.plan.suffix}")
        options: dict[str, Any] = {"seed": seed, "bf16": self.bf16, "save_only_model": True, **system.config()}
        options |= {"train_file": str(train_file), "output_dir": str(folder), "overwrite_output_dir": True}
        if start:
            options["model_name_or_path"] = start
        if system.command == "sft" and "extractor" not in system.options:
            options["extractor"] = self._extractor()
        if "validation_file" in system.options:
            options["validation_file"] = str(self._file(options["validation_file"]))
        else:  # The configs validate only to report, so training without validation changes no model.
            options = {key: value for key, value in options.items() if key not in ("eval_steps", "eval_strategy")}
        self.out.mkdir(parents=True, exist_ok=True)
        config = self.out / f"{folder.name}.yaml"
        config.write_text(yaml.safe_dump(options))
        inputs = [config, train_file, _stamp(start), _stamp(options.get("extractor"))]
        _run_once(folder, [system.command, "--config", config], inputs)
        return str(folder)

    def _extractor(self) -> str:
        name = self.plan.extractor
        return f"eepd:{self.model(name, self.plan.systems[name].seeds[0])}" if name in self.plan.systems else name

    def _file(self, name: str) -> Path:
        if not (self.data / name).is_file():
            raise ErosError(f"{self.data / name}: there is no such file. Give the folder that holds the data sets.")
        return self.data / name

    def _rows(self, system: System, model: str | None) -> list[dict[str, Any]]:
        """Return the rows to score, with their predictions if no model writes them."""
        file = self._file(system.predictions or f"{self.plan.set}/{self.split}{self.plan.suffix}")
        need = ["summary", "prediction"] if system.predictions else ["summary"]
        picker = ModelSettings.read(Path(model or "")).picker if system.picks else None
        rows = []
        for example in examples_of(read_table(file, Columns()), Columns(), need=need)[: self.plan.rows]:
            row = {"id": example.id, "document": example.document, "summary": example.summary}
            if system.predictions:
                row["prediction"] = example.prediction
            elif system.first_words:
                row["prediction"] = " ".join(example.document.split()[: system.first_words])
            elif picker:
                row["prediction"] = text_at(example.document, picker.pick(example.document))
            rows.append(row)
        return rows


def _run_once(output: Path, arguments: list[Any], inputs: list[Path]) -> None:
    """Run an eros command, unless it has made `output` before from the same arguments and input files."""
    contents = [hashlib.sha256(path.read_bytes()).hexdigest() for path in inputs if path.is_file()]
    record = json.dumps([*map(str, arguments), *contents])
    stamp = _stamp(str(output))
    if not (output.exists() and stamp.is_file() and stamp.read_text() == record):
        log.info(f"Making {output}.")
        if stamp.is_file() and output.is_dir():
            shutil.rmtree(output)  # `eros export` refuses to replace a folder.
        stamp.unlink(missing_ok=True)
        eros(*arguments)
        stamp.write_text(record)


def _stamp(output: str | None) -> Path:
    """Return the file that records how an output was made. A model from elsewhere has no such file."""
    return Path(f"{str(output).removeprefix('eepd:')}.done")


def _read_rows(path: Path) -> list[dict[str, Any]]:
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def _write_rows(path: Path, rows: list[dict[str, Any]]) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path
