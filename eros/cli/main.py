"""Starts the `eros` command. A subcommand's code is imported only when it runs, so that `--help` is quick."""

import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

import eros
from eros.cli.parser import build_parser
from eros.limits import between

HELP = Path(__file__).with_name("help")
"""`make docs` writes the trainers' `--help` to this folder, since their configs take seconds to import."""
TRAINERS = {
    "sft": ("SFTConfig", "SFTTrainer"),
    "ppo": ("PPOConfig", "PPOTrainer"),
    "dpo": ("DPOConfig", "DPOTrainer"),
    "train-checker": ("CheckerConfig", "CheckerTrainer"),
    "train-extractor": ("ExtractorConfig", "ExtractorTrainer"),
}


def main(argv: Sequence[str] | None = None) -> None:
    argv = sys.argv[1:] if argv is None else argv
    if argv and argv[0] in TRAINERS and {"-h", "--help"} & set(argv):
        print((HELP / f"{argv[0]}.txt").read_text(encoding="utf-8"), end="")
        return
    if argv and argv[0] in TRAINERS:
        config, trainer = (getattr(eros, name) for name in TRAINERS[argv[0]])
        eros.launch(config, trainer, argv[1:], f"eros {argv[0]}")
        return
    args = build_parser().parse_args(argv)
    module, function = args.run
    with import_module("eros.process").as_command():
        _check_shared_flags(args)
        getattr(import_module(f"eros.cli.{module}"), function)(args)


def _check_shared_flags(args: Namespace) -> None:
    _, command = args.run
    several = "LOCAL_RANK" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"
    if several and not (command == "check" or (command in ("summarize", "evaluate") and args.model)):
        raise eros.ErosError(
            "of the commands that do not train, only `check`, `summarize --model` and `evaluate --model` take "
            "several processes. Run it in one."
        )
    if "seed" in args:
        between(args, 0, 2**32 - 1, "seed")
    # Otherwise `--html policy.pdf more.pdf` would replace a document with a report.
    page = getattr(args, "html", None)
    if page and page.suffix.lower() not in (".html", ".htm") and not page.is_char_device():
        raise eros.ErosError(f"--html names the page to write, and {page} is none. End the name in .html.")
