"""Launches a run from the command line, for the recipes and for the commands that train."""

import argparse
import os
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import field, fields, make_dataclass
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from types import NoneType
from typing import Any, get_args

import joblib
import torch
import yaml
from trl import TrlParser

from eros import distributed
from eros.limits import type_hints
from eros.matmul import choose_matmul_backend
from eros.process import as_command, quiet_libraries, use_mmap_for_tensors
from eros.terminal import log
from eros.training.chat.options import own_options
from eros.training.checkpoints import files_to_replace
from eros.training.config import GROUPS, Config, RunConfig
from eros.training.defaults import Request
from eros.training.micro_batches import has_frozen_encoder
from eros.training.setup import Inputs
from eros_extraction.errors import ErosError
from eros_extraction.text import read_text

# The parser reads one type a flag, and these take several.
_FLAG_TYPES = {"lr_scheduler_kwargs": str | None, "trl_options": str | None}
# It also demands a value after a switch that is unset by default, such as --tf32.
_SWITCH = {"nargs": "?", "const": True}
_NOT_GIVEN = object()


def launch(
    config: type[RunConfig], trainer: Callable[..., Any], argv: Sequence[str] | None = None, program: str | None = None
) -> None:
    """Read the options, train and save. Bad input ends the process with one message and a non-zero status.

    Args:
        config: The class of the options, such as `SFTConfig`.
        trainer: The trainer's class, which is called with `args` alone.
        argv: The flags. Default: those of the command line.
        program: The name that `--help` shows.
    """
    with as_command():
        quiet_libraries()
        _mend_launch()
        choose_matmul_backend()
        args = parse_config(config, sys.argv[1:] if argv is None else argv, program)
        # `train` checks output_dir too, but only after the data has been prepared.
        request = Request.of(args, Inputs(""))
        files_to_replace(args.with_options(request.options()), request.checkpoint, bool(args.resume_from_checkpoint))
        run = trainer(args=args)
        if not run.setup.rewards and not has_frozen_encoder(run.setup.args):
            use_mmap_for_tensors()
        run.train()
        distributed.disconnect()


def _mend_launch() -> None:
    """Take back the CPU threads that `accelerate launch` withholds, and warn if it has dropped `num_processes`."""
    if "ACCELERATE_MIXED_PRECISION" not in os.environ:  # The launcher always sets it.
        return
    if not distributed.launched() and "MASTER_PORT" in os.environ:
        log.warning(
            "several processes seem to be asked for, but `accelerate launch` started one. "
            "Give it --config_file accelerate_configs/multi_cpu.yaml, or multi_gpu.yaml."
        )
    if os.environ.get("OMP_NUM_THREADS") == "1" and "MKL_NUM_THREADS" not in os.environ:
        # joblib heeds a container's quota. Two threads still help where the two "cores" are one in hardware.
        cores = max(joblib.cpu_count(only_physical_cores=True), min(2, joblib.cpu_count()))
        torch.set_num_threads(max(1, cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1))))


def build_parser(kind: type[RunConfig], program: str | None = None) -> TrlParser:
    parser = TrlParser(
        _offered(kind),
        prog=program,
        description=kind.__doc__,
        usage="%(prog)s [--config FILE.yaml] [--OPTION VALUE ...]",
        allow_abbrev=False,
    )
    parser.add_argument("--config", type=Path, action="append", help="A YAML file of these options. Flags outrank it.")
    return parser


def parse_config(kind: type[Config], argv: Sequence[str], program: str | None = None) -> Config:
    """Read a YAML file, with flags on top. An unknown option raises ErosError, and a bad flag ends the process."""
    unset = argparse.Namespace(**dict.fromkeys(kind.options(), _NOT_GIVEN))
    flags, unknown = build_parser(kind, program).parse_known_args(argv, unset)
    if len(flags.config or ()) > 1:
        raise ErosError("--config is given twice. Give one file, and further options as flags.")
    options = read_options(flags.config[0], kind) if flags.config else {}
    for_trl = {name: options.pop(name) for name in list(options) if name not in kind.options()}
    options |= {name: value for name in kind.options() if (value := getattr(flags, name)) is not _NOT_GIVEN}
    if isinstance(given := options.get("trl_options"), str):
        options["trl_options"] = given = _value("--trl_options", given)
    if (for_trl := for_trl | _trl_flags(kind, unknown)) and isinstance(given, dict | None):
        options["trl_options"] = (given or {}) | for_trl
    return kind(**options)


def _trl_flags(kind: type[RunConfig], flags: Sequence[str]) -> dict[str, Any]:
    """Return the values of TRL's flags, and raise ErosError for any other flag."""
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
    """Return a dataclass for each section of `--help`, without the parent's options that have no effect here."""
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
    """Read the options of `kind` and TRL's. A text stays as it is written, such as `no` or `007`."""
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
        if value.value == "" and values[key.value] is None and NoneType not in get_args(hints.get(key.value)):
            raise ErosError(f"{place}: {key.value} has no value. Give one, or remove the line.")
        hint = hints.get(key.value)
        if hint in (str, str | None) and isinstance(value, yaml.ScalarNode) and values[key.value] is not None:
            values[key.value] = value.value
    return values


def _unknown(written: str, options: Iterable[str], dashes: str = "") -> str:
    close = get_close_matches(written.lstrip("-").partition("=")[0].replace("-", "_"), list(options), n=1)
    return f"{written} is not an option. " + (f"Did you mean {dashes}{close[0]}?" if close else "--help lists them.")
