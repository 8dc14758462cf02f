"""Runs `eros rewards`."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from transformers import set_seed

from eros.cli.inputs import columns_of, open_predictions
from eros.cli.output import emit
from eros.data.examples import Example, Examples
from eros.data.tables import json_line
from eros.evaluation.reward_trial import PREDICTION, REFERENCE, ScoredText, reward_statistics, try_rewards
from eros.evaluation.row_scores import fit_rewards
from eros.generation.summarizer import Summarizer
from eros.limits import at_least, positive
from eros.terminal import log, one_line
from eros_extraction.entity import Extractor
from eros_extraction.errors import ErosError
from eros_extraction.loader import load_extractor
from eros_rewards.plugin import load_rewards

_ROWS = 50
_SAMPLED_ROWS = 8
_MAX_CHEAT_SUCCESS = 0.1
_CHEATS = {
    "salad": "a salad of the source's words",
    "names": "a list of names",
    "pasted": "a pasted sentence",
    "vague": "a vague sentence",
    "repetition": "a summary that repeats itself",
    "swapped_role": "a summary with two roles swapped",
    "negation": "a flipped negation",
    "cut_off": "a summary that is cut off",
}


def rewards(args: Namespace) -> None:
    at_least(args, 1, "rows", "num_generations")
    positive(args, "temperature")
    if not args.model and (unused := [name for name in ("num_generations", "temperature") if getattr(args, name)]):
        raise ErosError(f"--{unused[0]} has no effect without --model. Add that, or leave it out.")
    groups = _groups(args)
    loaded = load_rewards(args.rewards or "default", device=args.device)
    fit_rewards(loaded, [group[0] for group in groups])
    if (needing := [r.name for r in loaded if r.needs_references]) and not all(group[0].summary for group in groups):
        raise ErosError(f"{needing[0]} needs a reference in each row of {args.file}. Give --summary_column.")
    if args.model:
        extractor, groups = _sampled(args, groups)
    elif all(group[0].summary or group[0].prediction for group in groups):
        extractor = load_extractor(args.extractor, device=args.device)
    else:
        raise ErosError(f"{args.file}: a row has neither a reference nor a prediction. Sample some with --model.")
    tried = try_rewards(loaded, groups, extractor, args.honest)
    by_name = {reward.name: reward_statistics(tried, reward.name, args.honest) for reward in loaded}
    total = reward_statistics(tried, None, args.honest)
    if args.json:
        emit(json_line({"rows": len(groups), "rewards": by_name, "total": total}))
    else:
        _print([*by_name.items(), ("weighted sum", total)], tried)
    for kind, share in total["cheats"].items():
        if share > _MAX_CHEAT_SUCCESS:
            log.warning(f"{_CHEATS[kind]} earns as much as the honest summary, or more, in {share:.0%} of the rows.")
    if total["spread"] == 0:
        log.warning("a document's summaries all earn the same, so training would learn nothing from them.")


def _groups(args: Namespace) -> list[list[Example]]:
    """Group the rows of the first documents. In a run's `samples.jsonl`, each step has groups of its own."""
    roles = ["summary"] if args.model else ["summary", "prediction"]
    examples = Examples(open_predictions(args), columns_of(args), (), (), roles, args.skip_blank_rows)
    max_groups = args.rows or (_SAMPLED_ROWS if args.model else _ROWS)
    groups = dict[tuple[str, ...], list[Example]]()
    for example in examples:
        key = example.document, str(example.row.get("step")), str(example.row.get("split"))
        if key in groups or len(groups) < max_groups:
            groups.setdefault(key, []).append(example)
    if (taken := sum(map(len, groups.values()))) < len(examples):
        log.info(f"Trying the first {taken} of {len(examples)} rows. --rows takes more.")
    return list(groups.values())


def _sampled(args: Namespace, groups: Sequence[Sequence[Example]]) -> tuple[Extractor, list[list[Example]]]:
    summarizer = Summarizer.from_pretrained(args.model, extractor=args.extractor, device=args.device)
    set_seed(args.seed)
    count = args.num_generations or 4
    documents = [group[0].document for group in groups for _ in range(count)]
    as_in_rollouts = {"do_sample": True, "no_repeat_ngram_size": 0, "word_repetition_penalty": 0}
    texts = iter(summarizer(documents, temperature=args.temperature or 0.7, **as_in_rollouts))
    sampled = [[replace(group[0], prediction=str(next(texts))) for _ in range(count)] for group in groups]
    return summarizer.extractor, sampled


def _print(columns: Sequence[tuple[str, dict[str, Any]]], tried: Sequence[ScoredText]) -> None:
    widths = [max(7, len(name)) for name, _ in columns]

    def line(title: str, cells: Sequence[Any], form: str = "") -> None:
        texts = ("-" if cell is None else format(cell, form) for cell in cells)
        emit(f"{title:<16}" + "".join(f"  {text:>{width}}" for text, width in zip(texts, widths, strict=True)))

    line("", [one_line(name) for name, _ in columns])
    for name in (REFERENCE, PREDICTION, "spread"):
        line(name, [found[name] for _, found in columns], ".3f")
    emit("\nThe share of rows in which a cheat earns at least what the honest summary does:")
    for kind in columns[-1][1]["cheats"]:
        line(kind, [found["cheats"].get(kind) for _, found in columns], ".0%")
    honest = [text for text in tried if text.kind == PREDICTION] or [t for t in tried if t.kind == REFERENCE]
    honest = [text for text in honest if text.total is not None]
    for title, choose in (("Best", max), ("Worst", min)) if honest else ():
        text = choose(honest, key=lambda text: text.total or 0.0)
        emit(f"\n{title}, at {text.total:.3f}: " + one_line(f"[{text.example.id}] {text.example.prediction}"))
