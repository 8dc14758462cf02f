"""`eros merge`"""

from argparse import Namespace
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path

from eros.data.files import replacing
from eros.data.run_options import CONFIG_FILE
from eros.generation.usage import usage
from eros.model.folder import CARD_FILE, RESULTS_FILE, VALUE_HEAD_FILE
from eros.model.loader import load_model
from eros.model.lora import has_adapter, merge_adapter
from eros.model.manifest import Manifest, write_record
from eros.model.sharing import own_view
from eros.model.writer import needs_eros, save_model
from eros.process import quiet_libraries
from eros.terminal import log
from eros_extraction.errors import ErosError


def merge(args: Namespace) -> None:
    quiet_libraries()
    with (
        replacing(args.out, folder=True) as scratch,
        own_view(args.model) if Manifest.read(args.model).model else nullcontext(args.model) as source,
    ):
        model = load_model(source)
        if not has_adapter(model):
            raise ErosError(f"{args.model} has no LoRA adapter, so there is nothing to merge. Use it as it is.")
        merge_adapter(model)
        save_model(model, scratch)
        copy_records(source, scratch, [CARD_FILE, CONFIG_FILE, RESULTS_FILE, VALUE_HEAD_FILE])
        if (card := scratch / CARD_FILE).exists():
            before, after = (usage(model, needed).encode() for needed in (True, needs_eros(model)))
            write_record(scratch, CARD_FILE, card.read_bytes().replace(before, after))
    log.info(f"Saved the merged model in {args.out}.")


def copy_records(source: Path, out: Path, names: Iterable[str]) -> None:
    """Copy those of the records that a run of eros wrote."""
    for name in set(names) & set(Manifest.read(source).records):
        write_record(out, name, (source / name).read_bytes())
