"""`eros merge` and `eros export`"""

import shutil
from argparse import Namespace
from pathlib import Path

from eros.extraction.errors import ErosError
from eros.generation.ctranslate import convert
from eros.model.folder import CARD_FILE, CONFIG_FILE, RESULTS_FILE, VALUE_HEAD_FILE
from eros.model.loading import load_model
from eros.model.lora import has_adapter, merge_adapter
from eros.model.saving import save_model
from eros.model.spancopy import SpanCopyModel
from eros.process import quiet_libraries
from eros.terminal import log


def merge(args: Namespace) -> None:
    model = _load(args)
    if not has_adapter(model):
        raise ErosError(f"{args.model} has no LoRA adapter, so there is nothing to merge. Use it as it is.")
    merge_adapter(model)
    _save(model, args)
    log.info(f"Saved the merged model in {args.out}.")


def export(args: Namespace) -> None:
    model = _load(args)
    merge_adapter(model)
    convert(model, args.out)
    _save(model, args)
    log.info(f"Exported it. Run `eros summarize --model {args.out} --backend ctranslate2`.")


def _load(args: Namespace) -> SpanCopyModel:
    if args.out.is_file() or (args.out.is_dir() and any(args.out.iterdir())):
        raise ErosError(f"{args.out} is there already. Name a new or empty folder.")
    quiet_libraries()
    return load_model(args.model)


def _save(model: SpanCopyModel, args: Namespace) -> None:
    save_model(model, args.out)
    for name in (CARD_FILE, CONFIG_FILE, RESULTS_FILE, VALUE_HEAD_FILE):
        if (path := Path(args.model, name)).exists():
            shutil.copy(path, args.out)
