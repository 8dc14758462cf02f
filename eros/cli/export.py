"""`eros export`"""

from argparse import Namespace
from contextlib import nullcontext
from pathlib import Path

from eros.cli.merge import copy_records
from eros.data.files import replacing
from eros.data.run_options import CONFIG_FILE
from eros.generation import cards
from eros.generation.ctranslate import convert, lacking_options
from eros.generation.usage import copy_processors, only_with_eros, usage
from eros.model.folder import EXPORT_FOLDER, EXPORT_TITLE, RESULTS_FILE, VALUE_HEAD_FILE
from eros.model.loader import load_model
from eros.model.lora import merge_adapter
from eros.model.settings import SETTINGS_FILE
from eros.model.sharing import public_view
from eros.model.spancopy import SpanCopyModel
from eros.model.writer import save_model, writing_model
from eros.process import quiet_libraries
from eros.terminal import log
from eros_extraction.errors import ErosError
from eros_extraction.pretrained import folder_for


def export(args: Namespace) -> None:
    quiet_libraries()
    folder = folder_for(args.model, SETTINGS_FILE)
    is_ours = (folder / SETTINGS_FILE).exists()
    with (
        replacing(args.out, folder=True) as scratch,
        public_view(folder, args.include_terms) if is_ours else nullcontext(args.model) as source,
    ):
        notes = _build(str(source), scratch, origin=args.model)
    log.info(f"Exported {args.out}, which loads in transformers without eros. Its README.md has the code.")
    if (args.out / EXPORT_FOLDER).exists():
        log.info(f"{args.out / EXPORT_FOLDER} loads in CTranslate2.")
    for note in notes:
        log.warning(note)


def _build(source: str, folder: Path, origin: str) -> list[str]:
    """Write the export in `folder`, and return notes on what the export lacks."""
    model = load_model(source)
    merge_adapter(model)
    notes = [f"Only eros {what}." for what in only_with_eros(model)]
    copied = [CONFIG_FILE]
    if model.head is None:
        copied += [RESULTS_FILE, VALUE_HEAD_FILE]  # The run's scores are not those of a model without its head.
    else:
        notes.insert(0, _without_head(model.settings.copy_head))
        model.drop_head()
    with writing_model(folder) as scratch:
        save_model(model, scratch, guard=False)
        copy_processors(scratch)
        notes += _add_ctranslate2(model, scratch)
    copy_records(Path(source), folder, copied)
    cards.write_export_card(folder, origin, _card(model, notes))
    return notes


def _without_head(kind: str) -> str:
    note = "The copy head was left behind. The export spells each name itself, and cannot be steered by entity."
    if kind == "paper":
        note += " Under the paper's head the model was not trained to spell names: score it with `eros evaluate`."
    return note


def _add_ctranslate2(model: SpanCopyModel, folder: Path) -> list[str]:
    """Returns why not, if it cannot, or else what it lacks."""
    try:
        convert(model, folder)
    except ErosError as error:
        return [f"There is no copy for CTranslate2: {error}"]
    return list(lacking_options(model.generation_config).values())


def _card(model: SpanCopyModel, notes: list[str]) -> cards.Card:
    return cards.Card(
        title=EXPORT_TITLE,
        task="text-generation" if model.backbone.is_chat else "summarization",
        usage=usage(model, needs_eros=False, is_export=True),
        facts={"Most tokens in a summary": model.max_target_length},
        caveat=" ".join([*notes, "A summary can still be false."]),
    )
