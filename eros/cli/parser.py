"""Defines every command's flags. A flag can be written with `-` or `_`."""

from argparse import ArgumentParser, BooleanOptionalAction
from pathlib import Path
from typing import Any

import eros

_TABLE = "a CSV, TSV, JSON, JSON Lines or Parquet table, or hf:NAME for a data set"
_EXTRACTOR = "spacy:NAME, hf:NAME, eepd:DIR, terms:FILE or file.py:function, or several joined by +"
_DATA = "the table or folder with the documents, if TABLE has only ids and predictions"

DECODING = {
    "num_beams": (int, "the number of beams; 1 decodes greedily"),
    "max_target_length": (int, "the most tokens in a summary"),
    "min_target_length": (int, "the fewest tokens in a summary"),
    "length_penalty": (float, "above 0, beam search prefers longer summaries"),
    "no_repeat_ngram_size": (int, "ban repeated n-grams of this size; 0 allows them"),
    "encoder_repetition_penalty": (float, "above 1, beam search prefers the source's tokens"),
    "word_repetition_penalty": (float, "penalize a word that is repeated within a sentence; 0 turns this off"),
    "temperature": (float, "the temperature of --do-sample"),
    "top_p": (float, "the nucleus of --do-sample, as a probability"),
}
LOADING = {
    "revision": (str, "the branch, tag or commit of a model on the Hub"),
    "max_source_length": (int, "the most tokens to read of each document, up to 32768"),
    "long_documents": (
        str,
        "read `passages` of a long document, or `cut` it (default: cut, if eros trained the model)",
    ),
    "prompt": (str, "a chat model's instruction. The document goes in place of {document}, or else after it"),
    "batch_size": (int, "the number of documents decoded together (default: 8)"),
    "device": (str, "a device such as cpu, cuda or cuda:1 (default: a GPU, if there is one)"),
    "backend": (str, "transformers (default), or ctranslate2, which runs a model without a copy head in int8"),
    "dtype": (str, "the precision: float32 (default), bfloat16 or float16"),
}
GENERATING = (*DECODING, *LOADING, "do_sample", "faithful", "candidates")
_METRICS = "also score by these functions, each a file.py:function with a reward's signature"
_LIST: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
_NAMES = _LIST | {"metavar": "NAME"}
_METAVARS = {int: "N", float: "X", str: "NAME"}
_VERIFY_AND_SCORE = "report the share of supported claims; a model also writes as `summarize --verify` does"
_FORMATS = "text markdown html pdf docx vtt srt eml csv tsv json jsonl parquet xlsx".split()


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(prog="eros", description=eros.__doc__, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"eros {eros.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    parser.set_defaults(commands=commands.choices)
    commands.add_parser("sft", help="stage one: fine-tune on reference summaries")
    commands.add_parser("ppo", help="stage two: improve a model on rewards")
    commands.add_parser("dpo", help="stage two: train on pairs of a better and a worse summary")
    commands.add_parser("train-checker", help="fine-tune a claim checker on labeled summaries, or on documents alone")
    commands.add_parser("train-extractor", help="train an entity extractor on labeled spans")

    command = _command(commands, "summarize", "write a summary of each document", "summarize")
    _flag(command, "model", help="a run's output_dir, a Hub name, or llm:NAME for a model at OPENAI_BASE_URL")
    about = "quote what each document says on these topics, from all of its text. This needs no --model"
    _flag(command, "topics", metavar="privacy|FILE.yaml", help=about)
    _flag(command, "sheet", type=Path, metavar="OUT.xlsx", help="also write the topics as a table, in XLSX or CSV")
    _documents(command, f"{_EXTRACTOR} (default: the model's)")
    _html(command, "each summary beside its source")
    _output(command)
    _flag(command, "cite", action="store_true", help="check each sentence, mark it with [1], and print the quotes")
    _flag(command, "marks", action=BooleanOptionalAction, help="mark the entities (default: in a terminal)")
    _generation(command)
    _verifying(command, "write several candidates, and return one whose claims the source supports")
    group = command.add_argument_group("steering", "These flags apply to every document.")
    _flag(group, "entities", metavar="TEXT", help="entities of the document that the summary must name", **_LIST)
    _flag(group, "exclude", metavar="TEXT", help="entities that the summary must not name", **_LIST)
    _flag(group, "focus", metavar="LABEL", help="the labels of entities to prefer, such as ORG", **_LIST)
    _flag(group, "words", type=int, metavar="N", help="the number of words to aim for")

    command = _command(commands, "evaluate", "score a model, or a file's predictions", "evaluate")
    command.add_argument("file", metavar="FILE", help=f"{_TABLE}; with --model, also a document or a folder")
    _flag(command, "model", help="write the summaries with this model, in place of the prediction column")
    _flag(command, "extractor", help=f"{_EXTRACTOR}, for scoring alone (default: the model's, or spaCy's)")
    _flag(command, "metrics", help=_METRICS, **_NAMES)
    _flag(command, "per_row", type=Path, metavar="OUT.jsonl", help="also write each row's scores and entities")
    _html(command, "the scores with intervals, the run's curves and the worst rows")
    _matching(command)
    _json(command)
    _reading(command, "test", "summary", "prediction")
    _generation(command)
    _verifying(command, _VERIFY_AND_SCORE)

    _check_command(commands)
    _comparing_commands(commands)
    _rewards_command(commands)

    command = _command(commands, "extract", "list the entities of each document", "extract")
    _documents(command, f"{_EXTRACTOR} (default: spacy:en_core_web_sm)")
    _flag(command, "score", action="store_true", help="score the extractor against the files' labeled spans")
    _kernels(command)

    _data_commands(commands.add_parser("data", help="describe, filter, write or download a data set"))

    command = _command(commands, "merge", "fold a LoRA adapter into its model", "export")
    command.add_argument("model", type=Path, metavar="DIR", help="a model trained with use_peft")
    command.add_argument("out", type=Path, metavar="OUT", help="a new folder")

    command = _command(commands, "export", "write a model for transformers and CTranslate2, without eros", "export")
    command.add_argument("model", metavar="DIR", help="a folder, or a Hub name")
    command.add_argument("out", type=Path, metavar="OUT", help="a new folder")
    _flag(command, "adapter", action="store_true", help="write one peft adapter over the model that was fine-tuned")
    _flag(command, "include-terms", action="store_true", help="also export the extractor's term lists")

    command = _command(commands, "serve", "summarize and check over HTTP, also through OpenAI's chat API", "serve")
    command.add_argument("model", metavar="MODEL", help="a run's output_dir, or a Hub name")
    _flag(command, "host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    _flag(command, "port", type=int, default=8000, metavar="N", help="default: %(default)s")
    _flag(command, "api_key", metavar="KEY", help="the bearer token that requests need (default: $EROS_API_KEY)")
    _flag(command, "extractor", help=f"{_EXTRACTOR} (default: the model's)")
    _generation(command)
    _verifying(command, "verify each summary, unless its request says otherwise")

    command = _command(commands, "push", "upload a trained model or extractor to the Hugging Face Hub", "export")
    command.add_argument("model", type=Path, metavar="DIR", help="a run's output_dir, or a checkpoint")
    command.add_argument("name", metavar="OWNER/NAME", help="the repository, which is made if it is not there")
    _flag(command, "private", action="store_true", default=None, help="make a new repository private")
    _flag(command, "include-terms", action="store_true", help="also upload the extractor's term lists")

    command = _command(commands, "init", "write out the recipes, configs and examples", "starter")
    command.add_argument("folder", type=Path, metavar="DIR")

    _command(commands, "setup", "install spaCy's English pipeline, the default extractor", "starter")
    return parser


def _check_command(commands: Any) -> None:
    command = _command(commands, "check", "check each claim of any summary against its source", "check")
    command.add_argument("file", nargs="?", metavar="TABLE", help=f"{_TABLE}, with documents and predictions")
    _flag(command, "data", metavar="FILE", help=_DATA)
    _flag(command, "source", metavar="FILE", help="one document in any format, in place of a table")
    _flag(command, "summary", metavar="FILE", help="the summary of --source. Either can be - for standard input")
    _flag(command, "strict", action="store_true", help="exit non-zero unless every summary is supported")
    _flag(command, "score", action="store_true", help="rate the checker against the table's `faithful` column")
    _flag(command, "extractor", help=f"{_EXTRACTOR} (default: spacy:en_core_web_sm)")
    _flag(command, "device", metavar="NAME", help=LOADING["device"][1])
    _flag(command, "batch_size", type=int, metavar="N", help="the number of claims scored together (default: 16)")
    _kernels(command)
    _html(command, "each claim beside its evidence, worst first")
    _output(command)
    _json(command)
    _checker(command.add_argument_group("the checker"))
    _reading(command, "test", "prediction")


def _rewards_command(commands: Any) -> None:
    command = _command(commands, "rewards", "try rewards on references, samples and cheats before training", "rewards")
    command.add_argument("file", metavar="TABLE", help=f"{_TABLE}; or a run's samples.jsonl")
    _flag(command, "data", metavar="FILE", help=_DATA)
    _flag(command, "rewards", help="each NAME, NAME=WEIGHT or file.py:function (default: PPO's)", **_NAMES)
    _flag(command, "model", help="sample summaries from this model, in place of the prediction column")
    honest = "the text that cheats are made from and compared with, if a row has both (default: %(default)s)"
    _flag(command, "honest", choices=("reference", "prediction"), default="reference", help=honest)
    _flag(command, "rows", type=int, metavar="N", help="documents to try (default: 50, or 8 with --model)")
    _flag(command, "num_generations", type=int, metavar="N", help="samples of each document (default: 4)")
    _flag(command, "temperature", type=float, metavar="X", help="the temperature of sampling (default: 0.7)")
    _flag(command, "seed", type=int, default=42, metavar="N", help="the seed of sampling (default: %(default)s)")
    _flag(command, "extractor", help=f"{_EXTRACTOR} (default: the model's, or spaCy's)")
    _flag(command, "device", metavar="NAME", help=LOADING["device"][1])
    _json(command)
    _reading(command, "train", "summary", "prediction")


def _verifying(command: ArgumentParser, about: str) -> None:
    group = command.add_argument_group("checking claims")
    _flag(group, "verify", action="store_true", help=about)
    _flag(group, "candidates", type=int, metavar="N", help="how many candidates --verify writes (default: 8; llm: 4)")
    _checker(group)


def _checker(group: Any) -> None:
    about = "nli:NAME, minicheck:NAME, factcg:NAME, llm:MODEL, file.py:function or a folder. Omit X for the default"
    _flag(group, "checker", nargs="?", const="", metavar="X", help=about)
    _flag(group, "threshold", type=float, metavar="X", help="the lowest passing score (default: the checker's own)")
    about = "the languages that the checker and the extractor know, as ISO 639 codes (default: en)"
    _flag(group, "languages", nargs="+", metavar="CODE", help=about)


def _comparing_commands(commands: Any) -> None:
    compare = _command(commands, "compare", "set runs or files of predictions side by side", "compare")
    about = "a model, or a table with predictions; the first is the baseline"
    compare.add_argument("runs", nargs="+", metavar="RUN", help=about)
    _flag(compare, "data", metavar="FILE", help="the documents (default: the files' own, or a run's validation_file)")
    _flag(compare, "extractor", help=f"{_EXTRACTOR}, for scoring all (default: the first model's, or spaCy's)")
    _flag(compare, "rewards", help="also score by these rewards (default: the runs' training rewards)", **_NAMES)
    _flag(compare, "metrics", help=_METRICS, **_NAMES)
    _flag(compare, "own_decoding", action="store_true", help="decode each model by its own saved options")
    _html(compare, "the scores, the runs' curves and the worst rows")
    _flag(compare, "sheet", type=Path, metavar="OUT.xlsx", help="also write a blind sheet: XLSX, CSV or JSON Lines")
    _flag(compare, "sheet_ratings", action="store_true", help="also ask for the EROS paper's four ratings, from 1 to 5")
    _flag(compare, "sheet_rows", type=int, default=50, metavar="N", help="documents to read (default: %(default)s)")
    _matching(compare)
    _reading(compare, "test", "summary", "prediction")
    _generation(compare)
    _verifying(compare, _VERIFY_AND_SCORE)
    ratings = _command(commands, "ratings", "score the blind sheets that readers filled in", "compare")
    ratings.add_argument("sheets", nargs="+", type=Path, metavar="SHEET", help="a filled sheet from each reader")
    _flag(ratings, "output", type=Path, metavar="ROWS.jsonl", help="also write rows for sft, dpo and train-checker")
    _flag(ratings, "key", type=Path, metavar="FILE", help="default: the .key.json beside the first sheet")
    _flag(ratings, "seed", type=int, metavar="N", help="the seed of the bootstrap (default: 42)")
    for command in (compare, ratings):
        _flag(command, "resamples", type=int, default=10_000, metavar="N", help="bootstrap draws (default: 10000)")
        _json(command)


def _data_commands(parser: ArgumentParser) -> None:
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    parser.set_defaults(commands=commands.choices)
    stats = _command(commands, "stats", "report lengths, entities, and the share of rows that would be cut", "data")
    stats.epilog = (
        "The means over the rows are words_per_document, words_per_summary, and the distinct entities_per_document and "
        "entities_per_summary. src_p is the percentage of a reference's entities that its document supports, and "
        "src_r of a document's entities that its reference has. documents_cut, summaries_cut and kept_by_filter are "
        "percentages of the rows. --checker adds the percentages supported_references and supported_claims."
    )
    stats.add_argument("file", metavar="FILE", help=_TABLE)
    _flag(stats, "model", default="facebook/bart-base", help="count this model's tokens (default: %(default)s)")
    _flag(stats, "max_source_length", type=int, metavar="N", help="default: the model's")
    _flag(stats, "max_target_length", type=int, metavar="N", help="default: the most that the model can write")
    keep = _command(commands, "filter", "keep the rows whose reference is supported by the source", "data")
    keep.set_defaults(run=("data", "keep_supported"))
    keep.add_argument("file", metavar="IN", help=_TABLE)
    keep.add_argument("out", type=Path, metavar="OUT", help="the table to write; its ending gives the format")
    _flag(keep, "drop", choices=["rows", "sentences"], default="rows", help="what to drop for a claim that fails")
    write = _command(commands, "write", "make a training table, with targets that a teacher writes", "targets")
    write.add_argument("file", metavar="INPUT", help=f"a folder of documents, or {_TABLE}")
    write.add_argument("output", type=Path, metavar="OUT.jsonl", help="the table to write")
    _flag(write, "teacher", metavar="NAME", help="llm:MODEL, a folder or a Hub name (default: facebook/bart-large-cnn)")
    _flag(write, "prompt", metavar="TEXT", help=LOADING["prompt"][1])
    about = "the number of words to aim for (default: the references' median, or else 25)"
    _flag(write, "words", type=int, metavar="N", help=about)
    about = "write the unanswered requests for OpenAI's Batch API, and ask no server"
    _flag(write, "requests", type=Path, metavar="FILE", help=about)
    _flag(write, "replies", type=Path, metavar="FILE", help="take the answers from the Batch API's output")
    _flag(write, "resume", action="store_true", help="do only the rows that OUT lacks, and use the stored answers")
    _flag(write, "dry_run", action="store_true", help="count the requests and their tokens, and write nothing")
    _flag(write, "batch_size", type=int, default=8, metavar="N", help="documents written at a time (default: 8)")
    stats.set_defaults(batch_size=None)
    keep.set_defaults(batch_size=None)
    for command in (stats, keep, write):
        _checker(group := command.add_argument_group("checking claims"))
        _flag(group, "device", help="default: a GPU if there is one")
        _flag(command, "extractor", help=_EXTRACTOR)
        _json(command)
        _reading(command, "train", "summary")
        command.set_defaults(use_kernels=False)
    _matching(stats)
    _matching(keep)
    fetch = _command(commands, "fetch", "download a data set from its authors, and verify it", "starter")
    fetch.add_argument("name", choices=["pd-sum", "defacto"], help="privacy policies, or labeled summaries")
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


def _output(command: ArgumentParser) -> None:
    _flag(command, "output", type=Path, metavar="OUT.jsonl", help="write the lines of --json to this file")
    _flag(command, "resume", action="store_true", help="do only the rows that --output lacks")


def _kernels(group: Any) -> None:
    _flag(group, "use_kernels", action="store_true", help="let transformers download and run kernels, on a GPU")


def _html(command: ArgumentParser, content: str) -> None:
    _flag(command, "html", type=Path, metavar="OUT.html", help=f"also write a page with {content}")


def _matching(command: ArgumentParser) -> None:
    about = "look for an entity in the other text (default), or compare tagged sets as the SpanCopy paper does"
    _flag(command, "matching", choices=("text", "sets"), default="text", help=about)


def _documents(command: ArgumentParser, extractor: str) -> None:
    about = f"text, Markdown, HTML, PDF or Word; a folder; - for standard input; {_TABLE}"
    command.add_argument("files", nargs="*", metavar="FILE", help=about)
    _flag(command, "format", choices=_FORMATS, help="default: by the file's ending, or else its content")
    _flag(command, "extractor", help=extractor)
    _json(command)
    _reading(command, "test")


def _reading(command: ArgumentParser, split: str, *roles: str) -> None:
    group = command.add_argument_group("reading tables", "Columns with the usual names need no flag.")
    for role in ("document", *roles, "id"):
        _flag(group, f"{role}_column", metavar="NAME")
    _flag(group, "skip_blank_rows", action="store_true", help="skip and count rows with a blank needed cell")
    _flag(group, "encoding", metavar="NAME", help="the files' encoding, such as cp1251 (default: detected)")
    _flag(group, "dataset_config", metavar="NAME", help="the config of the data set hf:NAME")
    _flag(group, "split", help=f"the split of the data set hf:NAME (default: {split})")
    command.set_defaults(default_split=split)


def _generation(command: ArgumentParser) -> None:
    group = command.add_argument_group("generating", "Lengths and beams default to the options saved with the model.")
    for name, (kind, about) in (DECODING | LOADING).items():
        _flag(group, name, type=kind, metavar="TEXT" if name == "prompt" else _METAVARS[kind], help=about)
    _kernels(group)
    about = "rewrite until the source supports each name and number. To check claims, use --verify"
    _flag(group, "faithful", action="store_true", default=None, help=about)
    _flag(group, "do_sample", action="store_true", default=None, help="sample in place of searching")
    _flag(group, "seed", type=int, metavar="N", help="the seed of --do-sample and of the bootstrap (default: 42)")
