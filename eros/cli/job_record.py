"""Records a job's inputs and options in a hidden file beside `--output`, so that `--resume` mixes no two jobs."""

import hashlib
from argparse import Namespace
from collections import defaultdict
from collections.abc import Container, Sequence
from pathlib import Path
from typing import Any

from eros.data.examples import Example
from eros.data.files import replacing
from eros.data.tables import json_line
from eros_extraction.entity import folder_stamp
from eros_extraction.errors import ErosError, as_eros_error
from eros_extraction.versioned import read_versioned, write_versioned

FORMAT_VERSION = 1
_IGNORED_OPTIONS = set(
    "files file data source summary skip_blank_rows default_split commands output resume json html sheet strict marks "
    "score device batch_size use_kernels requests replies dry_run".split()
)
_PATH_OPTIONS = ("model", "teacher", "checker", "extractor", "topics")


class JobRecord:
    def __init__(self, args: Namespace, examples: Sequence[Example]) -> None:
        self.output = args.output
        self.path = args.output.with_name(f".{args.output.name}.job.json")
        given = {name: value for name, value in vars(args).items() if value is not None and value is not False}
        self.options = {name: json_line(given[name]) for name in given.keys() - _IGNORED_OPTIONS if given[name] != []}
        self.files = {name: _files_digest(given[name]) for name in _PATH_OPTIONS if given.get(name)}
        self.rows = [[json_line(example.id), row_digest(example)] for example in examples]

    def write(self) -> None:
        with replacing(self.path) as scratch:
            write_versioned(scratch, FORMAT_VERSION, {"options": self.options, "files": self.files, "rows": self.rows})

    def earlier_digests(self, may_change: Container[str]) -> defaultdict[str, list[str]]:
        """Return the earlier job's row digests by id. Raises ErosError if the options or the model have changed."""
        digests = defaultdict[str, list[str]](list)
        with as_eros_error(f"{self.path}: it is damaged", "Name another file to write.", Exception):
            earlier = read_versioned(self.path, FORMAT_VERSION)
            options = dict(earlier["options"])
            changed = [name for name in sorted(options | self.options) if options.get(name) != self.options.get(name)]
            changed += [name for name in self.files if earlier["files"].get(name) != self.files[name]]
            for row_id, digest in earlier["rows"]:
                digests[row_id].append(digest)
        if changed := [name for name in changed if name not in may_change]:
            what = "command" if changed[0] == "run" else f"--{changed[0].replace('_', '-')}"
            raise ErosError(f"{self.output} was made with another {what}. Use the same one, or name another file.")
        return digests


def row_digest(example: Example) -> str:
    return _digest([example.document, example.prediction])


def _files_digest(spec: str) -> str:
    """Hash the files and folders that `spec` names, so that a retrained model counts as another model."""
    paths = [Path(name).expanduser() for part in spec.split("+") for name in (part, *part.split(":")) if name]
    stamps = [path.read_bytes().hex() if path.is_file() else folder_stamp(str(path)) for path in paths if path.exists()]
    return _digest(stamps)


def _digest(value: Any) -> str:
    return hashlib.sha256(json_line(value).encode()).hexdigest()[:16]
