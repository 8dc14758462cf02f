"""A command's file arguments to examples, and checks on the files that it will write."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from eros.data.columns import USUAL_NAMES, Columns
from eros.data.examples import Example, examples_of, text_document
from eros.data.tables import TABLE_FORMATS, Table, read_dataset, read_table, writable_format
from eros.data.text import check_writable, format_of
from extraction.errors import ErosError

_DATASET = "hf:"


def columns_of(args: Namespace) -> Columns:
    return Columns(**{role: getattr(args, f"{role}_column", None) for role in USUAL_NAMES})


def open_table(name: str, args: Namespace) -> Table:
    if name.startswith(_DATASET):
        return read_dataset(name.removeprefix(_DATASET), args.dataset_config, args.split or args.default_split)
    if args.split or args.dataset_config:
        raise ErosError(f"--split and --dataset-config are for hf:NAME, and {name} is a file. Leave them out.")
    return read_table(Path(name), columns_of(args))


def is_table(name: str) -> bool:
    return name.startswith(_DATASET) or format_of(Path(name)) in TABLE_FORMATS


def read_documents(names: Sequence[str], args: Namespace, want: Sequence[str] = ()) -> list[Example]:
    """Every row of each table. Any other file is one plain-text document."""
    examples = []
    for name in names:
        if is_table(name):
            table = open_table(name, args)
            examples += examples_of(table, columns_of(args), want=want, skip_blank_rows=args.skip_blank_rows)
        else:
            examples.append(text_document(Path(name)))
    return examples


def check_output(path: Path, read: str) -> None:
    """Call it before long work."""
    writable_format(path)
    if path.exists() and Path(read).exists() and path.samefile(read):
        raise ErosError(f"{path} is the file being read. Name another to write.")
    check_writable(path)
