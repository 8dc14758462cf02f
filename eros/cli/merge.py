"""`eros merge`"""

import shutil
from argparse import Namespace

from eros.extraction.errors import ErosError
from eros.model.folder import CARD_FILE, CONFIG_FILE, RESULTS_FILE, VALUE_HEAD_FILE
from eros.model.loading import load_model
from eros.model.lora import has_adapter, merge_adapter
from eros.model.saving import save_model
from eros.process import quiet_libraries
from eros.terminal import log


def merge(args: Namespace) -> None:
    if args.out.is_file() or (args.out.is_dir() and any(args.out.iterdir())):
        raise ErosError(f"{args.out} is there already. Name a new or empty folder.")
    quiet_libraries()
    model = load_model(args.model)
    if not has_adapter(model):
        raise ErosError(f"{args.model} has no LoRA adapter, so there is nothing to merge. Use it as it is.")
    merge_adapter(model)
    save_model(model, args.out)
    for name in (CARD_FILE, CONFIG_FILE, RESULTS_FILE, VALUE_HEAD_FILE):
        if (args.model / name).exists():
            shutil.copy(args.model / name, args.out)
    log.info(f"Saved the merged model in {args.out}.")
