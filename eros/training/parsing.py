"""A YAML file, with flags on top, to a config."""

import argparse
import re
from collections.abc import Iterable, Sequence
from dataclasses import field, fields, make_dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar, get_type_hints

import yaml
from trl import TrlParser

from eros.extraction.errors import ErosError
from eros.extraction.text import read_text
from eros.training.config import RunConfig

Config = TypeVar("Config", bound=RunConfig)

# The parser reads one type a flag, and this one takes several.
_FLAG_TYPES = {"lr_scheduler_kwargs": str | None}
# It also demands a value after a switch that is unset by default, such as --tf32.
_SWITCH = {"nargs": "?", "const": True}


def parse_config(kind: type[Config], argv: Sequence[str], program: str | None = None) -> Config:
    """Raises ErosError for an unknown option. A flag with a bad value ends the process, as argparse does."""
    parser = TrlParser(
        _offered(kind),
        prog=program,
        description=kind.__doc__,
        usage="%(prog)s [--config FILE.yaml] [--OPTION VALUE ...]",
        allow_abbrev=False,
    )
    parser.add_argument("--config", type=Path, help="A YAML file of these options. Flags outrank it.")
    finder = argparse.ArgumentParser(prog=program, add_help=False, allow_abbrev=False)
    finder.add_argument("--config", type=Path, action="append", default=[])
    paths = finder.parse_known_args(argv)[0].config
    if len(paths) > 1:
        raise ErosError("--config is given twice. Give one file, and further options as flags.")
    for path in paths:
        parser.set_defaults_with_config(**read_options(path, kind))
    values, unknown = parser.parse_known_args(argv)
    if unknown:
        raise ErosError(_unknown(unknown[0], kind.options(), "--"))
    return kind(**{name: getattr(values, name) for name in kind.options()})


def _offered(kind: type[RunConfig]) -> type:
    """The config's options alone, without the parent's hundred that have no effect here."""
    hints, options = get_type_hints(kind) | _FLAG_TYPES, kind.options()
    copies = []
    for f in fields(kind):
        if f.name in options:
            metadata = {**f.metadata, **(_SWITCH if hints[f.name] == bool | None else {})}
            copy = field(default=f.default, default_factory=f.default_factory, metadata=metadata)
            copies.append((f.name, hints[f.name], copy))
    return make_dataclass("Options", copies)


class _Loader(yaml.SafeLoader):
    """PyYAML follows YAML 1.1, where `1e-6` is no number."""


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), None)


def read_options(path: Path, kind: type[RunConfig] | None = None) -> dict[str, Any]:
    """With `kind`, only its options are taken, and one that is a text stays as it is written: `no`, or `007`."""
    text, hints = read_text(path), get_type_hints(kind) if kind else {}
    try:
        node, values = yaml.compose(text), yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}" if mark else path
        raise ErosError(f"{place}: broken YAML ({getattr(error, 'problem', error)}). Mend the line.") from error
    if node is None or not isinstance(values, dict):
        raise ErosError(f"{path}: it holds no options. Write one `name: value` a line.")
    seen = set()
    for key, value in node.value:
        place = f"{path}, line {key.start_mark.line + 1}"
        if kind and key.value not in kind.options():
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
