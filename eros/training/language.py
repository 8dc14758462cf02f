"""For a table in another language, the defaults leave out what needs English."""

from pathlib import Path
from typing import Any

from eros.data.run_options import run_options
from eros.data.tables import Table
from eros.data.tagger_fit import foreign_language_of
from eros.terminal import log
from eros_extraction.loader import DEFAULT_EXTRACTOR

_NEED_ENGLISH = {"claims", "full_claims", "grounding", "facts", "word_order"}
_NEED_A_TAGGER = {"entity", "src_p", "repetition"}


def leave_out_english(args: Any, table: Table) -> None:
    if not (language := foreign_language_of(table, args.columns)):
        return
    left_out = []
    for name, off in {"repair_references": False, "unlikelihood_weight": 0.0}.items():
        if hasattr(args, name) and not args.is_set(name):
            setattr(args, name, off)
            left_out.append(name)
    if hasattr(args, "rewards") and not args.is_set("rewards"):
        extractor = args.extractor or run_options(Path(args.model_name_or_path)).get("extractor") or DEFAULT_EXTRACTOR
        unfit = _NEED_ENGLISH | (_NEED_A_TAGGER if str(extractor).startswith("spacy:en_") else set())
        left_out += [name for spec in args.rewards if (name := spec.partition("=")[0]) in unfit]
        args.rewards = [spec for spec in args.rewards if spec.partition("=")[0] not in unfit]
    if left_out:
        log.warning(
            f"{table.source} is not all in English ({language}), so the defaults leave out what needs English: "
            f"{', '.join(left_out)}."
        )
