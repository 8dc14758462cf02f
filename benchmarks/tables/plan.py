"""A table's YAML file: its data, its columns, and how each row comes by its summaries."""

import hashlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import yaml

from eros_extraction.errors import ErosError
from eros_extraction.text import read_text

CONFIGS = Path(__file__).parents[2] / "recipes/configs"


@dataclass(frozen=True)
class Row:
    name: str
    title: str = ""
    """A row without one is only a step toward others."""
    against: str | None = None
    """The row that it is compared with."""
    stage: str | None = None
    """`sft`, `ppo` or `extractor`, if it trains."""
    config: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    """On top of the config."""
    seeds: list[int] = field(default_factory=list)
    """Further seeds. Each is a row of its own, NAME_SEED, and the table gives their mean with this one."""
    without: str | None = None
    """One of the config's rewards, to leave out."""
    filtered: bool = False
    start: str | None = None
    """The row whose model it trains further, or decodes with."""
    model: str | None = None
    decoding: dict[str, Any] = field(default_factory=dict)
    headless: bool = False
    """Whether it decodes without the copy head, as an export does."""
    picks: bool = False
    """Whether its summaries are just the sentences that the model's picker picks."""
    first_words: int | None = None
    predictions: str | None = None

    def other_seeds(self) -> list["Row"]:
        """A row that starts from another takes that one's model of the same seed."""
        return [
            replace(
                self,
                name=f"{self.name}_{seed}",
                title="",
                against=None,
                seeds=[],
                options=self.options | {"seed": seed} if self.stage else self.options,
                start=self.start and f"{self.start}_{seed}",
            )
            for seed in self.seeds
        ]


@dataclass(frozen=True)
class Plan:
    data: Path
    out: Path
    bf16: bool
    files: dict[str, str]
    """From a stage, or `summaries`, to a path under `data` with `{split}` in it."""
    extractor: str
    """A spec, or the row that trains one."""
    independent: str
    columns: list[str]
    compared: list[str]
    rows: dict[str, Row]

    @classmethod
    def read(cls, table: str, data: Path, out: Path | None, bf16: bool) -> Self:
        path = Path(table) if table.endswith(".yaml") else Path(__file__).with_name(f"{table}.yaml")
        values = yaml.safe_load(read_text(path))
        listed = [Row(name, **row) for name, row in values.pop("rows").items()]
        rows = {row.name: row for first in listed for row in (first, *first.other_seeds())}
        return cls(data, out or Path("runs/tables", path.stem), bf16, rows=rows, **values)

    def file(self, split: str, stage: str | None = None) -> Path:
        return self.data / self.files.get(stage or "", self.files["summaries"]).format(split=split)

    def settings(self, row: Row) -> dict[str, Any]:
        """All that the row's model depends on."""
        config = yaml.safe_load(read_text(CONFIGS / row.config)) if row.config else {}
        if row.without:
            config["rewards"] = [spec for spec in config["rewards"] if spec.partition("=")[0] != row.without]
        start = self.settings(self.rows[row.start]) if row.start else row.model
        found = {"options": config | row.options, "filtered": row.filtered, "bf16": self.bf16, "start": start}
        if row.stage:
            found["data"] = [self.digest(split, row.stage) for split in ("train", "validation")]
        if row.stage != "extractor" and self.extractor in self.rows:
            found["extractor"] = self.settings(self.rows[self.extractor])
        return found

    def digest(self, split: str, stage: str | None = None) -> str:
        if not (path := self.file(split, stage)).exists():
            raise ErosError(f"{path}: there is no such file. Give the folder that holds the data sets.")
        return hashlib.sha256(path.read_bytes()).hexdigest()
