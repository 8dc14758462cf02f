"""Records what a model was trained on, and tells starting models apart, for validation and later runs."""

import hashlib
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import torch

from eros.data.run_options import run_options
from eros.model.folder import DATA_FILE, checkpoint_step
from eros.model.manifest import Manifest, recording
from eros.terminal import log
from eros_extraction.errors import ErosError, as_eros_error
from eros_extraction.versioned import read_versioned, write_versioned

FORMAT_VERSION = 1
FEWEST_VALIDATED = 5
"""With fewer rows, all could move one way by chance, and a bootstrap interval would not show it."""
_MOST_HELD_OUT = 200


@dataclass(frozen=True)
class TrainingData:
    source: str
    """The name of the table."""
    documents: frozenset[str] = field(repr=False)
    """A hash of each document that this run, or a run before it, trained on."""

    @classmethod
    def of_run(cls, source: str, documents: Iterable[str], start: str | None) -> Self:
        """Return the data of a run from the model `start`, and name the data that eros trained that model on."""
        hashes = frozenset(map(_hash, documents))
        earlier = cls.read(Path(start).expanduser()) if start else None
        if earlier is None:
            return cls(source, hashes)
        log.info(f"Starting from {start}, which was trained on {earlier.source}.")
        if earlier.documents and earlier.documents.isdisjoint(hashes):
            log.warning(
                f"{source} shares no document with {earlier.source}, which {start} was trained on. If that model is "
                "left over from another task, run stage one again, or give another model_name_or_path."
            )
        return cls(source, hashes | earlier.documents)

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        """Return None unless a run wrote the folder. An earlier release recorded the table's name alone."""
        run = folder if checkpoint_step(folder) is None else folder.parent
        if DATA_FILE in Manifest.read(run).records and (path := run / DATA_FILE).exists():
            with as_eros_error(f"{path}: it is damaged", "Copy it again, or delete it.", Exception):
                stored = read_versioned(path, FORMAT_VERSION)
                return cls(stored["source"], frozenset(stored["documents"].split()))
        options = run_options(folder)
        source = options.get("train_file") or options.get("dataset_name")
        return cls(source, frozenset()) if source else None

    def write(self, folder: Path) -> None:
        with recording(folder, DATA_FILE):
            fields = {"source": self.source, "documents": " ".join(sorted(self.documents))}
            write_versioned(folder / DATA_FILE, FORMAT_VERSION, fields)

    def are_unseen(self, documents: Iterable[str], source: str) -> list[bool]:
        """Return for each validation document whether no run trained on it, and count the others in a warning."""
        unseen = [_hash(document) not in self.documents for document in documents]
        if not all(unseen):
            rest = f"The other {sum(unseen)} remain" if any(unseen) else "So there is no validation, and no verdict"
            log.warning(
                f"{source}: {unseen.count(False)} of {len(unseen)} validation documents are also trained on, and are "
                f"left out of validation. {rest}."
            )
        return unseen


def held_out(documents: Iterable[str], percentage: int, start: str | None) -> list[bool]:
    """Return for each document whether to validate on it, and not train. The order of the rows makes no difference.

    Those with the lowest hashes are taken, among those that the model `start` was not trained on. So each stage holds
    out the same ones. Too few would give no verdict, and then none is held out.
    """
    hashes = list(map(_hash, documents))
    earlier = TrainingData.read(Path(start).expanduser()) if start else None
    unseen = set(hashes) - (earlier.documents if earlier else set())
    lowest = set(sorted(unseen)[: min(len(set(hashes)) * percentage // 100, _MOST_HELD_OUT)])
    return [len(lowest) >= FEWEST_VALIDATED and own in lowest for own in hashes]


def sampled_rows(documents: Iterable[str], count: int) -> list[int]:
    """Return the places of the `count` documents with the lowest hashes, which no seed or order of rows changes."""
    hashes = list(map(_hash, documents))
    return sorted(sorted(range(len(hashes)), key=hashes.__getitem__)[:count])


def weights_fingerprint(model: torch.nn.Module) -> str:
    """Tell one starting model from another, by a sample of each weight that is not the new adapter's."""
    samples = [
        weights.detach().flatten()[:: max(1, weights.numel() // 64)].float().cpu().numpy()
        for name, weights in model.named_parameters()
        if "lora_" not in name
    ]
    # Merging an adapter rounds differently from machine to machine, which the signs alone survive.
    return hashlib.sha256(b"".join(sorted((sample > 0).tobytes() for sample in samples))).hexdigest()[:16]


def refuse_unfinished(start: str) -> None:
    """Raise ErosError if the run in the folder `start` has not saved its model. A model there is an earlier run's."""
    if start and Manifest.read(Path(start).expanduser()).unfinished:
        raise ErosError(
            f"model {start}: its run is unfinished. Let the run end, or finish it with --resume_from_checkpoint last; "
            "or give one of its checkpoints as model_name_or_path."
        )


def _hash(document: str) -> str:
    """Case, spacing and Unicode form make no difference."""
    text = "".join(unicodedata.normalize("NFKC", document).casefold().split())
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).hexdigest()


def fingerprint(rows: Sequence[Any]) -> str:
    """Tell one table's rows from another's."""
    return hashlib.sha256(repr(rows).encode()).hexdigest()[:16] if rows else ""
