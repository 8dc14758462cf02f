"""A YAML file, with flags on top, to a config."""

import argparse
import re
from collections.abc import Iterable, Sequence
from dataclasses import field, fields, make_dataclass
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

import yaml
from trl import TrlParser

from eros.training.chat.options import own_options
from eros.training.config import GROUPS, RunConfig, type_hints
from eros.training.inputs import Config
from eros_extraction.errors import ErosError
from eros_extraction.text import read_text

# The parser reads one type a flag, and these take several.
_FLAG_TYPES = {"lr_scheduler_kwargs": str | None, "trl_options": str | None}
# It also demands a value after a switch that is unset by default, such as --tf32.
_SWITCH = {"nargs": "?", "const": True}


def build_parser(kind: type[RunConfig], program: str | None = None) -> TrlParser:
    parser = TrlParser(
        _offered(kind),
        prog=program,
        description=kind.__doc__,
        usage="%(prog)s [--config FILE.yaml] [--OPTION VALUE ...]",
        allow_abbrev=False,
    )
    parser.add_argument("--config", type=Path, help="A YAML file of these options. Flags outrank it.")
    return parser


def parse_config(kind: type[Config], argv: Sequence[str], program: str | None = None) -> Config:
    """Raises ErosError for an unknown option. A flag with a bad value ends the process, as argparse does."""
    parser = build_parser(kind, program)
    finder = argparse.ArgumentParser(prog=program, add_help=False, allow_abbrev=False)
    finder.add_argument("--config", type=Path, action="append", default=[])
    paths = finder.parse_known_args(argv)[0].config
    if len(paths) > 1:
        raise ErosError("--config is given twice. Give one file, and further options as flags.")
    stored = read_options(paths[0], kind) if paths else {}
    for_trl = {name: stored.pop(name) for name in list(stored) if name not in kind.options()}
    parser.set_defaults_with_config(**stored)
    values, unknown = parser.parse_known_args(argv)
    options = {name: getattr(values, name) for name in kind.options()}
    if isinstance(given := options.get("trl_options"), str):
        options["trl_options"] = given = _value("--trl_options", given)
    if (for_trl := for_trl | _trl_flags(kind, unknown)) and isinstance(given, dict | None):
        options["trl_options"] = (given or {}) | for_trl
    return kind(**options)


def _trl_flags(kind: type[RunConfig], flags: Sequence[str]) -> dict[str, Any]:
    """Raises ErosError unless all are TRL's."""
    if not flags:
        return {}
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, argument_default=argparse.SUPPRESS)
    for name in own_options(kind, *kind.TRL_CONFIGS):
        spellings = dict.fromkeys([f"--{name}", f"--{name.replace('_', '-')}"])
        parser.add_argument(*spellings, type=partial(_value, f"--{name}"), nargs="?", const=True)
    values, unknown = parser.parse_known_args(flags)
    if unknown:
        raise ErosError(_unknown(unknown[0], kind.options(), "--"))
    return vars(values)


def _value(flag: str, written: str) -> Any:
    try:
        return yaml.load(written, _Loader)
    except yaml.YAMLError as error:
        raise ErosError(f"{flag} is {written!r}. Write its value as in a YAML file.") from error


def _offered(kind: type[RunConfig]) -> list[type]:
    """A dataclass for each section of `--help`, without the parent's options that have no effect here."""
    hints = type_hints(kind) | _FLAG_TYPES
    declared = {f.name: f for f in fields(kind)}
    grouped = " ".join(GROUPS.values()).split()
    sections = []
    for title, names in GROUPS.items():
        copies = []
        for name in names.split() or [name for name in declared if name not in grouped]:
            if name in kind.options():
                f = declared[name]
                metadata = {**f.metadata, **(_SWITCH if hints[name] == bool | None else {})}
                copy = field(default=f.default, default_factory=f.default_factory, metadata=metadata)
                copies.append((name, hints[name], copy))
        sections.append(make_dataclass("Options", copies, namespace={"_argument_group_name": title}))
    return sections


class _Loader(yaml.SafeLoader):
    """PyYAML follows YAML 1.1, where `1e-6` is no number."""


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), None)


def read_options(path: Path, kind: type[RunConfig]) -> dict[str, Any]:
    """Only the options of `kind` and TRL's are taken, and a text stays as it is written: `no`, or `007`."""
    text = read_text(path)
    hints = type_hints(kind)
    try:
        node = yaml.compose(text)
        values = yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}" if mark else path
        raise ErosError(f"{place}: broken YAML ({getattr(error, 'problem', error)}). Mend the line.") from error
    if node is None or not isinstance(values, dict):
        raise ErosError(f"{path}: it holds no options. Write one `name: value` a line.")
    seen = set()
    for key, value in node.value:
        place = f"{path}, line {key.start_mark.line + 1}"
        if key.value not in kind.options() and key.value not in own_options(kind, *kind.TRL_CONFIGS):
            raise ErosError(f"{place}: {_unknown(str(key.value), kind.options())}")
        if key.value in seen:
            raise ErosError(f"{place}: {key.value} is set twice. Keep one.")
        seen.add(key.value)
        hint = hints.get(key.value)
        if hint in (str, str | None) and isinstance(value, yaml.ScalarNode) and values[key.value] is not None:
            values[key.value] = value.value
    return values


def _unknown(written: str, options: Iterable[str], dashes: str = "") -> str:
    close = get_close_matches(written.lstrip("-").partition("=")[0].replace("-", "_"), list(options), n=1)
    return f"{written} is not an option. " + (f"Did you mean {dashes}{close[0]}?" if close else "--help lists them.")
