"""`eros export`"""

import tempfile
from argparse import Namespace
from pathlib import Path

from eros.cli.merge import copy_records, load_for_copy
from eros.data.run_options import CONFIG_FILE
from eros.generation.ctranslate import convert, lacking_options
from eros.generation.usage import copy_processors, only_with_eros, usage
from eros.model.folder import EXPORT_FOLDER, EXPORT_TITLE, PARTIAL, RESULTS_FILE, SETTINGS_FILES, VALUE_HEAD_FILE
from eros.model.lora import merge_adapter
from eros.model.spancopy import SpanCopyModel
from eros.model.writer import save_model
from eros.terminal import log
from eros.training import records
from eros_extraction.errors import ErosError


def export(args: Namespace) -> None:
    """It is built beside OUT and then moved, so that one which is stopped leaves OUT free."""
    model = load_for_copy(args)
    out = args.out.resolve()
    merge_adapter(model)
    notes = [f"Only eros {what}." for what in only_with_eros(model)]
    has_head = model.head is not None
    if has_head:
        notes.insert(0, _without_head(model.settings.copy_head))
        model.drop_head()
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=PARTIAL, dir=out.parent) as name:
        built = Path(name)
        save_model(model, built, guard=False)
        # The run's scores are not those of a model without its head.
        copy_records(args.model, built, [CONFIG_FILE] if has_head else [CONFIG_FILE, RESULTS_FILE, VALUE_HEAD_FILE])
        copy_processors(built)
        notes += _add_ctranslate2(model, built)
        records.write_export_card(built, args.model, _card(model, notes))
        out.mkdir(exist_ok=True)
        for path in sorted(built.iterdir(), key=lambda path: path.name in SETTINGS_FILES):
            path.rename(out / path.name)
    log.info(f"Exported {args.out}, which loads in transformers without eros. Its README.md has the code.")
    if (out / EXPORT_FOLDER).exists():
        log.info(f"{args.out / EXPORT_FOLDER} loads in CTranslate2.")
    for note in notes:
        log.warning(note)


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


def _card(model: SpanCopyModel, notes: list[str]) -> records.Card:
    return records.Card(
        title=EXPORT_TITLE,
        task="text-generation" if model.backbone.is_chat else "summarization",
        usage=usage(model, needs_eros=False, is_export=True),
        facts={"Most tokens in a summary": model.max_target_length},
        caveat=" ".join([*notes, "A summary can still be false."]),
    )
