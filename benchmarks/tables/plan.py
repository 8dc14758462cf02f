"""Read a table's YAML file, which names its data, its columns and its systems."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import yaml

from eros import ErosError

CONFIGS = Path(__file__).parents[2] / "recipes/configs"
TABLES = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.yaml"))}


@dataclass(frozen=True)
class System:
    """One row of a table. Its summaries come from a model, from a file, or from the documents' own words."""

    title: str = ""  # A system without a title is only a step toward others.
    against: list[str] = field(default_factory=list)  # The systems that it is compared with.

    start: str | None = None  # The system whose model it trains further, or decodes with. Otherwise a model's name.
    command: str | None = None  # The eros command that makes its model: one that trains, or `export`.
    configs: list[str] = field(default_factory=list)  # Files of recipes/configs. Later files override earlier ones.
    options: dict[str, Any] = field(default_factory=dict)  # These override the configs.
    train_file: str | None = None  # In place of the table's training rows.
    seeds: list[int] = field(default_factory=lambda: [42])  # A document's score is its mean over the seeds.
    flags: str = ""  # For `eros evaluate`.

    predictions: str | None = None  # A table of summaries that someone else wrote for the test rows.
    first_words: int | None = None  # Its summaries are the first words of each document.
    picks: bool = False  # Its summaries are the sentences that its start's picker picks.

    def config(self) -> dict[str, Any]:
        """Return the options of the system's training command."""
        configs = [yaml.safe_load((CONFIGS / name).read_text(encoding="utf-8")) for name in self.configs]
        return {name: value for options in (*configs, self.options) for name, value in options.items()}


@dataclass(frozen=True)
class Plan:
    set: str  # The data set's folder.
    columns: list[str]  # Keys of `markdown.COLUMNS`.
    compared: list[str]  # The columns whose differences are shown too.
    systems: dict[str, System]
    suffix: str = ".jsonl"  # Of the data set's files, which are named for their splits.
    rows: int | None = None  # Only the first rows are scored, this many.
    extractor: str = "spacy:en_core_web_sm"  # A spec, or the system that trains an extractor.

    @classmethod
    def read(cls, table: str, data_set: str | None = None) -> Self:
        if not (path := TABLES.get(table, Path(table))).is_file():
            raise ErosError(f"there is no table {table}. Choose from {', '.join(TABLES)}, or name a YAML file.")
        values = yaml.safe_load(path.read_text(encoding="utf-8"))
        systems = {name: System(**system) for name, system in values["systems"].items()}
        return cls(**values | {"systems": systems, "set": data_set or values["set"]})
