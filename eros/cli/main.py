"""The `eros` command. A command's code is imported only when it runs, so that `--help` is quick."""

import sys
from collections.abc import Sequence
from importlib import import_module

from eros.cli.parser import build_parser

_TRAINERS = {
    "sft": ("SFTConfig", "SFTTrainer"),
    "ppo": ("PPOConfig", "PPOTrainer"),
    "train-extractor": ("ExtractorConfig", "ExtractorTrainer"),
}


def main(argv: Sequence[str] | None = None) -> None:
    argv = sys.argv[1:] if argv is None else argv
    if argv and argv[0] in _TRAINERS:
        eros = import_module("eros")
        config, trainer = (getattr(eros, name) for name in _TRAINERS[argv[0]])
        eros.launch(config, trainer, argv[1:], f"eros {argv[0]}")
        return
    args = build_parser().parse_args(argv)
    module, function = args.run
    with import_module("eros.process").as_command():
        getattr(import_module(f"eros.cli.{module}"), function)(args)
