"""Every command's flags. Each can be written with `-` or `_`."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

import eros

_TABLE = "a CSV, TSV, JSON, JSON Lines or Parquet table, or hf:NAME for a data set"
_EXTRACTOR = "spacy:NAME, hf:NAME or eepd:DIR"

DECODING = {
    "num_beams": (int, "1 is greedy"),
    "max_target_length": (int, "most tokens in a summary"),
    "min_target_length": (int, "fewest tokens in a summary"),
    "length_penalty": (float, "above 0 favours longer beams"),
    "no_repeat_ngram_size": (int, "0 allows repeats"),
    "temperature": (float, "for --do-sample"),
    "top_p": (float, "for --do-sample"),
}
LOADING = {
    "max_source_length": (int, "tokens read of each document, up to 32768"),
    "batch_size": (int, "documents decoded together (default: 8)"),
    "device": (str, "cpu, cuda or cuda:1, say (default: a GPU, if there is one)"),
    "dtype": (str, "the precision: float32 (default), bfloat16 or float16"),
}


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(prog="eros", description=eros.__doc__, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"eros {eros.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    commands.add_parser("sft", help="stage one: fine-tune on reference summaries")
    commands.add_parser("ppo", help="stage two: improve a model on rewards")
    commands.add_parser("train-extractor", help="train an entity extractor on labelled spans")

    command = _command(commands, "summarize", "write a summary of each document", "summarize")
    _flag(command, "model", required=True, help="a run's output_dir, or a Hub name")
    _documents(command, f"{_EXTRACTOR} (default: the model's)")
    _generation(command)
    group = command.add_argument_group("steering", "Each holds for every document.")
    lists = {"nargs": "+", "action": "extend", "default": []}
    _flag(group, "entities", metavar="TEXT", help="what the summary must mention; the document must have it", **lists)
    _flag(group, "exclude", metavar="TEXT", help="what it must not mention", **lists)
    _flag(group, "focus", metavar="LABEL", help="kinds of entity to favour, such as ORG", **lists)
    _flag(group, "words", type=int, metavar="N", help="the length to aim for")

    command = _command(commands, "evaluate", "score a model, or a file's predictions", "evaluate")
    command.add_argument("file", metavar="FILE", help=f"{_TABLE}; with --model, also a text file")
    _flag(command, "model", help="write the summaries with this model, in place of the prediction column")
    _flag(command, "extractor", help=f"{_EXTRACTOR}, for scoring alone (default: the model's, or spaCy's)")
    _flag(command, "per_row", type=Path, metavar="OUT.jsonl", help="also write each row's scores and entities")
    _matching(command)
    _json(command)
    _reading(command, "test", "summary", "prediction")
    _generation(command)

    command = _command(commands, "extract", "list the entities of each document", "extract")
    _documents(command, f"{_EXTRACTOR} (default: spacy:en_core_web_sm)")
    _flag(command, "score", action="store_true", help="score the extractor against the files' labelled spans")

    _data_commands(commands.add_parser("data", help="describe, filter or download a data set"))

    command = _command(commands, "merge", "fold a LoRA adapter into its model", "merge")
    command.add_argument("model", type=Path, metavar="DIR", help="a model trained with use_peft")
    command.add_argument("out", type=Path, metavar="OUT", help="a new folder")

    command = _command(commands, "init", "write out the recipes, configs and examples", "starter")
    command.add_argument("folder", type=Path, metavar="DIR")

    _command(commands, "setup", "install spaCy's English pipeline, the default extractor", "starter")
    return parser


def _data_commands(parser: ArgumentParser) -> None:
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    stats = _command(commands, "stats", "lengths, entities, and the share of rows that would be cut", "data")
    stats.add_argument("file", metavar="FILE", help=_TABLE)
    _flag(stats, "model", default="facebook/bart-base", help="whose tokens are counted (default: %(default)s)")
    _flag(stats, "max_source_length", type=int, metavar="N", help="default: the model's")
    _flag(stats, "max_target_length", type=int, metavar="N", help="default: the most that the model can write")
    keep = _command(commands, "filter", "keep the rows whose reference entities are all in the source", "data")
    keep.set_defaults(run=("data", "keep_supported"))
    keep.add_argument("file", metavar="IN", help=_TABLE)
    keep.add_argument("out", type=Path, metavar="OUT", help="its ending gives the format")
    for command in (stats, keep):
        _flag(command, "extractor", help=_EXTRACTOR)
        _matching(command)
        _json(command)
        _reading(command, "train", "summary")
    fetch = _command(commands, "fetch", "download a data set from its authors, and verify it", "fetch")
    fetch.add_argument("name", choices=["pd-sum"], help="the EROS paper's privacy policies and spans")
    fetch.add_argument("folder", type=Path, metavar="DIR")
    _flag(fetch, "base_url", metavar="URL", help="a mirror of the authors' repository")


def _command(commands: Any, name: str, about: str, module: str) -> ArgumentParser:
    command = commands.add_parser(name, help=about, description=f"{about[0].upper()}{about[1:]}.", allow_abbrev=False)
    command.set_defaults(run=(module, name))
    return command


def _flag(group: Any, name: str, **settings: Any) -> None:
    group.add_argument(*dict.fromkeys([f"--{name.replace('_', '-')}", f"--{name}"]), **settings)


def _json(command: ArgumentParser) -> None:
    _flag(command, "json", action="store_true", help="print JSON alone")


def _matching(command: ArgumentParser) -> None:
    about = "look for an entity in the other text (default), or compare tagged sets as the SpanCopy paper does"
    _flag(command, "matching", choices=("text", "sets"), default="text", help=about)


def _documents(command: ArgumentParser, extractor: str) -> None:
    command.add_argument("files", nargs="+", metavar="FILE", help=f"a text file, {_TABLE}")
    _flag(command, "extractor", help=extractor)
    _json(command)
    _reading(command, "test")


def _reading(command: ArgumentParser, split: str, *roles: str) -> None:
    group = command.add_argument_group("reading tables", "Columns with the usual names are found unaided.")
    for role in ("document", *roles, "id"):
        _flag(group, f"{role}_column", metavar="NAME")
    _flag(group, "skip_blank_rows", action="store_true", help="skip and count rows with a blank needed cell")
    _flag(group, "dataset_config", metavar="NAME", help="for hf:NAME")
    _flag(group, "split", help=f"for hf:NAME (default: {split})")
    command.set_defaults(default_split=split)


def _generation(command: ArgumentParser) -> None:
    group = command.add_argument_group("generating", "Lengths and beams default to those saved with the model.")
    for name, (kind, about) in (DECODING | LOADING).items():
        _flag(group, name, type=kind, metavar={int: "N", float: "X", str: "NAME"}[kind], help=about)
    _flag(group, "do_sample", action="store_true", default=None, help="sample in place of searching")
    _flag(group, "seed", type=int, metavar="N", help="for --do-sample (default: 42)")
