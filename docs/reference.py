"""Writes docs/reference.md and the trainers' `--help` from the code: `make docs`. A test holds them to it."""

import argparse
import inspect
import os
import re
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

import eros
from eros.cli.main import HELP, TRAINERS
from eros.cli.parser import build_parser
from eros.data.columns import USUAL_NAMES
from eros.training import launch
from eros.training.config import GROUPS, default_of

METHODS = "from_pretrained __call__ train evaluate predict save_model create_model_card push_to_hub to_dict save"
STAGES = {getattr(eros, config): command.removeprefix("train-") for command, (config, _) in TRAINERS.items()}
INTRODUCTION = """# Reference

`make docs` writes this page from the code:
[training options](#training-options), [column names](#column-names), [commands](#commands) and [Python](#python).
It copies the [logged numbers](#logged-numbers) from `logged_numbers.md.in`.

## Training options

Each is a flag, a key of `--config FILE.yaml` and an argument of the config class. Flags outrank the file.
Any other option of `TrainingArguments` would have no effect, and is refused."""


def files() -> dict[Path, str]:
    os.environ["COLUMNS"] = "120"
    logged = Path(__file__).with_name("logged_numbers.md.in").read_text(encoding="utf-8")
    training = [INTRODUCTION, *options(), "", logged, *columns()]
    page = "\n".join([*training, "\n## Commands", *commands(build_parser()), "\n## Python", *python()])
    helps = {
        HELP / f"{command}.txt": launch.build_parser(getattr(eros, config), f"eros {command}").format_help()
        for command, (config, _) in TRAINERS.items()
    }
    return {Path(__file__).with_name("reference.md"): page + "\n", **helps}


def options() -> Iterator[str]:
    rows: dict[tuple[str, str, str], list[str]] = {}
    for config, stage in STAGES.items():
        for field in (field for field in fields(config) if field.name in config.options()):
            default = default_of(field)
            written = str(getattr(default, "value", default)).replace("True", "true").replace("False", "false")
            shown = "" if default in (None, "", {}) else f"`{written}`"
            rows.setdefault((field.name, shown, cell(field.metadata.get("help", ""))), []).append(stage)
    grouped = " ".join(GROUPS.values()).split()
    for title, names in GROUPS.items():
        yield f"\n### {title[0].upper()}{title[1:]}".replace("This stage", "A stage's own")
        yield "\n| Option | Stages | Default | |\n|---|---|---|---|"
        for name in names.split() or dict.fromkeys(key[0] for key in rows if key[0] not in grouped):
            for (_, default, about), stages in (row for row in rows.items() if row[0][0] == name):
                having = "all" if len(stages) == len(STAGES) else ", ".join(stages)
                yield f"| `{name}` | {having} | {default} | {about} |"


def columns() -> Iterator[str]:
    yield "## Column names\n\nBy default, eros takes the first of these names that the table has, ignoring case."
    yield "A `prompt` beside a longer `input` is left out as an instruction. Rows without an id are numbered from 1."
    yield "\n| Option | Names |\n|---|---|"
    for role, names in USUAL_NAMES.items():
        yield f"| `{role}_column` | {', '.join(f'`{name}`' for name in names)} |"


def commands(command: argparse.ArgumentParser) -> Iterator[str]:
    """argparse has no public list of a parser's arguments, so they are read from its help."""
    text = command.format_help()
    inner = re.findall(r"^    ([a-z][\w-]*)", text.partition("commands:")[2], re.MULTILINE)
    if not inner:
        yield f"\n### {command.prog}\n\n```text\n{text.partition(chr(10) * 2)[2].strip()}\n```"
    for name in (name for name in inner if name not in TRAINERS):
        yield from commands(command.get_default("commands")[name])


def python() -> Iterator[str]:
    yield "\nAll are imported from `eros`. A config takes the options above."
    seen = set()
    for name in (name for name in eros.__all__ if not name.endswith("Config")):
        thing = getattr(eros, name)
        yield f"\n### {name}"
        yield described(name, thing)
        for method in (getattr(thing, method) for method in METHODS.split() if method in dir(thing)):
            if getattr(method, "__module__", "").startswith("eros") and method.__doc__ and method not in seen:
                seen.add(method)
                yield described(f"{name}.{method.__name__}", method)


def described(name: str, thing: Any) -> str:
    text, _, arguments = inspect.cleandoc(thing.__doc__ or "").partition("\nArgs:\n")
    listed = re.findall(r"^    (\S+): (.*(?:\n {8}.*)*)", arguments, re.MULTILINE)
    heading = f"**`{name}`**. " * ("." in name)
    return f"\n{heading}{text.strip()}" + "\n" * bool(listed) + "".join(f"\n- `{key}`: {cell(v)}" for key, v in listed)


def cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|").replace("%%", "%")


if __name__ == "__main__":
    for path, content in files().items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(content, encoding="utf-8")
