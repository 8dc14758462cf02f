"""`eros merge`"""

import shutil
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path

from eros.data.run_options import CONFIG_FILE
from eros.generation.usage import usage
from eros.model.folder import CARD_FILE, RESULTS_FILE, VALUE_HEAD_FILE
from eros.model.loader import load_model
from eros.model.lora import has_adapter, merge_adapter
from eros.model.spancopy import SpanCopyModel
from eros.model.writer import needs_eros, save_model
from eros.process import quiet_libraries
from eros.terminal import log
from eros_extraction.errors import ErosError


def merge(args: Namespace) -> None:
    model = load_for_copy(args)
    if not has_adapter(model):
        raise ErosError(f"{args.model} has no LoRA adapter, so there is nothing to merge. Use it as it is.")
    merge_adapter(model)
    save_model(model, args.out)
    copy_records(args.model, args.out, [CARD_FILE, CONFIG_FILE, RESULTS_FILE, VALUE_HEAD_FILE])
    if (card := args.out / CARD_FILE).exists():
        before, after = (usage(model, needed).encode() for needed in (True, needs_eros(model)))
        card.write_bytes(card.read_bytes().replace(before, after))
    log.info(f"Saved the merged model in {args.out}.")


def load_for_copy(args: Namespace) -> SpanCopyModel:
    """`args.model`, once it is clear that `args.out` is free."""
    if args.out.is_file() or (args.out.is_dir() and any(args.out.iterdir())):
        raise ErosError(f"{args.out} is there already. Name a new or empty folder.")
    quiet_libraries()
    return load_model(args.model)


def copy_records(model: str | Path, out: Path, names: Iterable[str]) -> None:
    for name in names:
        if (path := Path(model, name)).exists():
            shutil.copyfile(path, out / name)
