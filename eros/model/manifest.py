"""The one rule for a folder's files: eros uploads, replaces and deletes only what it wrote.

A name alone proves nothing. A file is eros's if the folder's manifest lists the file, and nobody has changed it since.
"""

import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from eros.data.files import replacing
from eros.model.folder import MODEL_NAMES, SETTINGS_FILES, checkpoint_step, matching, remove
from eros.model.older_folders import older_files
from eros_extraction.errors import ErosError, as_eros_error
from eros_extraction.versioned import read_versioned, write_versioned

MANIFEST_FILE = ".eros-manifest.json"
FORMAT_VERSION = 1
_BYTES_STAMPED = 2**16

Stamps = dict[str, str | None]
"""Each file's size and checksum, by its path within the folder. A file that is being written has None."""


@dataclass
class Manifest:
    """Lists the files that eros wrote in one folder. Each checkpoint has a manifest of its own."""

    model: Stamps = field(default_factory=dict)
    records: Stamps = field(default_factory=dict)
    unfinished: bool = False
    """Whether a run has begun in the folder, and has not saved its model there yet."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read the folder's manifest. A folder from a release that wrote none gets one made from exact names."""
        if not (path := folder / MANIFEST_FILE).exists():
            model, records = older_files(folder)
            return cls(stamps(folder, model), stamps(folder, records))
        with as_eros_error(f"{path}: it is damaged", "Copy it again, or delete it.", Exception):
            manifest = cls(**read_versioned(path, FORMAT_VERSION))
            for name in manifest.model | manifest.records:
                (folder / name).parent.resolve().relative_to(folder.resolve())  # No entry may point out of the folder.
        return manifest

    def write(self, folder: Path) -> None:
        with replacing(folder / MANIFEST_FILE) as scratch:
            write_versioned(scratch, FORMAT_VERSION, asdict(self))

    def owns(self, folder: Path, path: Path) -> bool:
        """Return whether eros wrote the file `path`, or every file in the subfolder `path`, and all are unchanged."""
        listed = self.model | self.records | {MANIFEST_FILE: None}
        found = stamps(folder, [path])
        return bool(found) and all(name in listed and listed[name] in (None, stamp) for name, stamp in found.items())


def stamps(folder: Path, paths: Iterable[Path]) -> Stamps:
    """Return the stamps of those files, and of all files in those subfolders."""
    found = Stamps()
    for path in paths:
        for file in filter(Path.is_file, [path, *sorted(path.rglob("*"))]):
            with file.open("rb") as content:
                checksum = zlib.crc32(content.read(_BYTES_STAMPED))
            found[file.relative_to(folder).as_posix()] = f"{file.stat().st_size}-{checksum:08x}"
    return found


def checkpoints_in(folder: Path) -> list[Path]:
    """Return the checkpoints that a run wrote in `folder`. A user may have added files to them since."""
    numbered = (path for path in matching(folder, ["checkpoint-*"]) if checkpoint_step(path) is not None)
    return [path for path in numbered if Manifest.read(path).model]


def is_own(path: Path) -> bool:
    """Return whether eros wrote all of a file, a subfolder or a checkpoint, and so may delete it."""
    if path.is_symlink():
        return False
    folder = path if path.is_dir() and "checkpoint-" in path.name else path.parent
    return Manifest.read(folder).owns(folder, path)


def own_entries(folder: Path, names: Iterable[str]) -> list[Path]:
    """Return the files and subfolders of `folder` that hold those entries of its manifest, and nothing of a user's."""
    return list(filter(is_own, dict.fromkeys(folder / name.partition("/")[0] for name in names)))


def refuse_foreign(folder: Path, patterns: Iterable[str]) -> None:
    """Raise ErosError if something with one of these names is not eros's to replace."""
    if foreign := next((path for path in matching(folder, patterns) if not is_own(path)), None):
        raise ErosError(
            f"{folder} already holds {foreign.name}, which is not from a run of eros or has been changed since, and "
            "would be replaced. Move it, or choose another folder."
        )


@contextmanager
def recording(folder: Path, *names: str) -> Iterator[None]:
    """List as records the files that the block writes. They are listed beforehand too, in case of a kill."""
    manifest = Manifest.read(folder)
    refuse_foreign(folder, set(names) - set(manifest.records))
    manifest.records |= dict.fromkeys(names)
    manifest.write(folder)
    try:
        yield
    finally:
        manifest = Manifest.read(folder)
        manifest.records = {name: stamp for name, stamp in manifest.records.items() if name not in names}
        manifest.records |= stamps(folder, (folder / name for name in names))
        manifest.write(folder)


def record_all(folder: Path, model: Collection[str]) -> None:
    """Write the manifest of a new folder that only eros has written to. Every file outside `model` is a record."""
    found = stamps(folder, [folder])
    records = {name: stamp for name, stamp in found.items() if name not in (*model, MANIFEST_FILE)}
    Manifest({name: stamp for name, stamp in found.items() if name in model}, records).write(folder)


def write_record(folder: Path, name: str, content: bytes) -> None:
    """Write one record, whole or not at all."""
    with recording(folder, name), replacing(folder / name) as scratch:
        scratch.write_bytes(content)


def replace_model(folder: Path, scratch: Path) -> None:
    """Move the model in `scratch` to `folder`, in place of the model that eros wrote there.

    The settings file marks a model as complete, so that file is removed first and added last.
    """
    (scratch / MANIFEST_FILE).unlink(missing_ok=True)
    written = sorted(scratch.iterdir(), key=lambda path: path.name in SETTINGS_FILES)
    refuse_foreign(folder, [*MODEL_NAMES, *(path.name for path in written)])
    manifest = Manifest.read(folder)
    old = sorted(own_entries(folder, manifest.model), key=lambda path: path.name not in SETTINGS_FILES)
    new = stamps(scratch, written)
    Manifest(manifest.model | dict.fromkeys(new), manifest.records, unfinished=True).write(folder)
    for path in old:
        remove(path)
    for path in written:
        path.rename(folder / path.name)
    Manifest(new, manifest.records).write(folder)
