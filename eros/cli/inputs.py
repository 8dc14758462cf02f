"""Turns a command's arguments into examples, and checks the files that the command will write."""

import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from eros.data.columns import USUAL_NAMES, Columns, remembered_columns
from eros.data.documents.files import document_of, files_in, kind_by_name, read_content
from eros.data.examples import Example, examples_of
from eros.data.files import check_writable, format_of
from eros.data.predictions import with_documents
from eros.data.tables import TABLE_FORMATS, Table, parse_table, read_dataset, read_table
from eros.terminal import each, log
from eros_extraction.errors import ErosError
from eros_extraction.text import read_bytes

_DATASET = "hf:"
_STDIN = "-"


def columns_of(args: Namespace) -> Columns:
    named = {role: getattr(args, f"{role}_column", None) for role in USUAL_NAMES}
    return Columns(**named, remembered=remembered_columns([getattr(args, "model", None), *getattr(args, "runs", ())]))


def open_table(name: str, args: Namespace) -> Table:
    if name.startswith(_DATASET):
        return read_dataset(name.removeprefix(_DATASET), args.dataset_config, args.split, args.default_split)
    if args.split or args.dataset_config:
        raise ErosError(f"--split and --dataset-config are for hf:NAME, and {name} is a file. Leave them out.")
    return read_table(Path(name), columns_of(args), args.encoding)


def open_predictions(args: Namespace) -> Table:
    """Open the command's table, and join it to the documents of `--data`."""
    return with_documents(open_table(args.file, args), args.data, columns_of(args), args.encoding, all_columns=True)


def examples_in(table: Table, args: Namespace, **roles: Sequence[str]) -> list[Example]:
    """Read the table's examples by the command's flags. `roles` are `need`, `want` and `optional` of `Examples`."""
    return examples_of(table, columns_of(args), **roles, skip_blank_rows=args.skip_blank_rows)


def is_table(name: str) -> bool:
    return name.startswith(_DATASET) or format_of(Path(name)) in TABLE_FORMATS


class InputFiles:
    """Reads the documents that a command names. An unreadable file is reported at once, and the others go on."""

    def __init__(
        self, names: Sequence[str], args: Namespace, written: Path | None = None, **roles: Sequence[str]
    ) -> None:
        """Read the files. An earlier page at `written`, where the command will write its page, is no document."""
        self.written = written
        self.args = args
        self.roles = roles
        self.failures = 0
        if not names and sys.stdin.isatty():
            raise ErosError("there is nothing to read. Name files or folders, or pipe a document in.")
        self.examples: list[Example] = []
        self.names = [file for name in names or [_STDIN] for file in self._expanded(name)]
        for name in each(self.names, "Reading"):
            try:
                self.examples += self._read(name)
            except ErosError as error:
                self.fail(error)
        if not self.examples:
            if not self.failures:
                raise ErosError(f"{names[0]}: the folder holds no documents. Check the path.")
            sys.exit(1)

    def fail(self, error: ErosError) -> None:
        log.error(str(error))
        self.failures += 1

    def close(self) -> None:
        """Raise ErosError if any input failed. Call this after the other inputs are done."""
        if self.failures:
            raise ErosError(f"{self.failures} of the inputs failed, as said above. The others are done.")

    def _expanded(self, name: str) -> list[str]:
        if name == _STDIN or not Path(name).is_dir():
            return [name]
        try:
            return [str(path) for path in files_in(Path(name)) if not self._is_our_page(path)]
        except ErosError as error:
            self.fail(error)
            return []

    def _is_our_page(self, path: Path) -> bool:
        same = self.written is not None and path.resolve() == self.written.resolve()
        return same and b'name="generator" content="eros"' in read_bytes(path)[:1000]

    def _read(self, name: str) -> list[Example]:
        args = self.args
        source = "stdin" if name == _STDIN else name
        kind = getattr(args, "format", None) or kind_by_name(Path(name))
        if name.startswith(_DATASET) or (name != _STDIN and f".{kind}" == format_of(Path(name)) in TABLE_FORMATS):
            table = open_table(name, args)
        else:
            data, kind = read_content(None if name == _STDIN else Path(name), kind)
            if f".{kind}" not in TABLE_FORMATS:
                return [document_of(data, kind, source, args.encoding)]
            table = parse_table(data, f".{kind}", source, columns_of(args), args.encoding)
        return examples_in(table, args, **self.roles)


def check_outputs(paths: Sequence[Path | None], read: Sequence[str | Path | None]) -> None:
    """Raise ErosError for an output that is unwritable, is named twice, or is one of the files in `read`."""
    written = [path for path in paths if path]
    for at, path in enumerate(written):
        if path.resolve() in [earlier.resolve() for earlier in written[:at]]:
            raise ErosError(f"{path} is named for two outputs. Give each its own file.")
        if path.exists() and any(name and Path(name).exists() and path.samefile(name) for name in read):
            raise ErosError(f"{path} is the file being read. Name another to write.")
        check_writable(path)
