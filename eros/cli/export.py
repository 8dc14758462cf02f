"""Runs `eros export`, `eros merge` and `eros push`, which make a trained model ready for others to use."""

import json
from argparse import Namespace
from collections.abc import Iterable
from contextlib import nullcontext
from itertools import islice, repeat
from pathlib import Path
from statistics import fmean

from eros.cli.output import emit
from eros.data.files import replacing
from eros.data.run_options import CONFIG_FILE
from eros.generation.cards import copy_processors, only_with_eros, usage, write_export_card
from eros.generation.ctranslate import convert, lacking_options
from eros.generation.summarizer import Summarizer
from eros.model import sharing
from eros.model.folder import CARD_FILE, EXPORT_FOLDER, RESULTS_FILE, SAMPLES_FILE, VALUE_HEAD_FILE, checkpoint_step
from eros.model.loader import load_model
from eros.model.lora import has_adapter, merge_adapter, unmerge
from eros.model.manifest import Manifest, write_record
from eros.model.settings import SETTINGS_FILE
from eros.model.spancopy import SpanCopyModel
from eros.model.writer import needs_eros, save_model, writing_model
from eros.process import quiet_libraries
from eros.terminal import log
from eros_extraction.errors import ErosError, as_eros_error, first_line
from eros_extraction.pretrained import folder_for
from eros_rewards.rouge import rouge

_WITHOUT_HEAD = "The copy head was left behind. The export spells each name itself, and cannot be steered by entity."
_NOT_TRAINED = " Under the paper's head the model was not trained to spell names: score it with `eros evaluate`."


def export(args: Namespace) -> None:
    quiet_libraries()
    folder = folder_for(args.model, SETTINGS_FILE)
    is_ours = (folder / SETTINGS_FILE).exists()
    with (
        replacing(args.out, folder=True) as scratch,
        sharing.public_view(folder, args.include_terms) if is_ours else nullcontext(args.model) as source,
    ):
        notes = _build(str(source), scratch, args.model, args.adapter)
    log.info(f"Exported {args.out}, which loads in transformers without eros. Its README.md has the code.")
    for note in notes:
        log.warning(note)


def _build(source: str, folder: Path, name: str, as_adapter: bool) -> list[str]:
    """Write the export in `folder`, and return notes on what the export lacks."""
    model = load_model(source)
    merge_adapter(model)
    if as_adapter:
        if not (origin := model.settings.origin) or not model.merged:
            raise ErosError(f"{name}: it was not trained by LoRA alone, or is of an earlier release. Drop --adapter.")
        changed = f"{name}: {origin['name']} has changed since training"
        with as_eros_error(changed, "Drop --adapter.", KeyError, ValueError, RuntimeError):
            unmerge(model, load_model(**origin), origin.get("revision"))
    notes = [f"Only eros {what}." for what in only_with_eros(model)]
    copied = [CONFIG_FILE]
    if model.head is None:
        copied += [RESULTS_FILE, VALUE_HEAD_FILE]  # The run's scores are not those of a model without its head.
    else:
        notes.insert(0, _WITHOUT_HEAD + (_NOT_TRAINED if model.settings.copy_head == "paper" else ""))
        model.drop_head()
    with writing_model(folder) as scratch:
        save_model(model, scratch, guard=False)
        copy_processors(scratch)
        notes += [] if as_adapter else _add_ctranslate2(model, scratch, Path(name).expanduser())
    _copy_records(Path(source), folder, copied)
    write_export_card(folder, name, model, notes)
    return notes


def _add_ctranslate2(model: SpanCopyModel, folder: Path, run: Path) -> list[str]:
    """Convert the model, log what that costs, and return notes on what the copy lacks, or on why there is none."""
    try:
        convert(model, folder)
    except ErosError as error:
        return [f"There is no copy for CTranslate2: {error}"]
    log.info(f"The export's {EXPORT_FOLDER}/ loads in CTranslate2.")
    log.warning(_ctranslate2_cost(folder, run if checkpoint_step(run) is None else run.parent))
    return list(lacking_options(model.generation_config).values())


def _ctranslate2_cost(folder: Path, run: Path) -> str:
    """Score both backends on a few validation rows. Where a row has no reference, transformers' summary serves."""
    unscored = "CTranslate2 is not scored on validation rows ({}). Try `eros evaluate --backend`."
    log.disabled = True  # The trial would warn of what the export's notes say, and of each cut row twice.
    try:
        lines = map(json.loads, samples.read_bytes().splitlines() if (samples := run / SAMPLES_FILE).exists() else ())
        rows = dict(islice(((row["document"], row["reference"]) for row in lines if row["split"] == "validation"), 16))
        if not rows:
            return unscored.format("the model has none")
        plain, int8 = (Summarizer.from_pretrained(folder, backend=b)(rows) for b in ("transformers", "ctranslate2"))
        references = [reference or text for reference, text in zip(rows.values(), plain, strict=True)]
        before, after = (100 * fmean(map(rouge, repeat("rougeL"), texts, references)) for texts in (plain, int8))
    except (OSError, ValueError, KeyError) as error:
        return unscored.format(first_line(error))
    finally:
        log.disabled = False
    return f"On {len(rows)} validation rows, ROUGE-L is {before:.1f} in transformers and {after:.1f} in CTranslate2."


def merge(args: Namespace) -> None:
    quiet_libraries()
    with (
        replacing(args.out, folder=True) as scratch,
        sharing.own_view(args.model) if Manifest.read(args.model).model else nullcontext(args.model) as source,
    ):
        model = load_model(source)
        if not has_adapter(model):
            raise ErosError(f"{args.model} has no LoRA adapter, so there is nothing to merge. Use it as it is.")
        merge_adapter(model)
        save_model(model, scratch)
        _copy_records(source, scratch, [CARD_FILE, CONFIG_FILE, RESULTS_FILE, VALUE_HEAD_FILE])
        if (card := scratch / CARD_FILE).exists():
            before, after = (usage(model, needed).encode() for needed in (True, needs_eros(model)))
            write_record(scratch, CARD_FILE, card.read_bytes().replace(before, after))
    log.info(f"Saved the merged model in {args.out}.")


def _copy_records(source: Path, out: Path, names: Iterable[str]) -> None:
    """Copy those of the records that a run of eros wrote."""
    for name in set(names) & set(Manifest.read(source).records):
        write_record(out, name, (source / name).read_bytes())


def push(args: Namespace) -> None:
    emit(sharing.push(args.model, args.name, args.private, args.include_terms, message=None, token=None))
