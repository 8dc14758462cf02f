"""How often a cheat earns at least as much as an honest summary, under the default and the recommended rewards.

    python benchmarks/cheats.py claims/defacto_validation.jsonl --rows 40

The honest summaries are the table's predictions whose `faithful` is true. The cheats are made from them by rule.
"""

import argparse
import json
import logging
import random
from collections import defaultdict
from pathlib import Path

from eros import DPOConfig, Entity, PPOConfig
from eros.data.columns import Columns
from eros.data.examples import examples_of
from eros.data.labeled_summaries import labeled_summaries
from eros.data.tables import read_table
from eros.evaluation.row_scores import reward_inputs
from eros.generation.summary import Summary, trace
from eros.matmul import choose_matmul_backend
from eros.process import as_command, quiet_libraries
from eros.training.checker.synthetic import _negated, _swapped
from eros_extraction.loader import load_extractor
from eros_extraction.sentences import split_sentences
from eros_rewards.plugin import load_rewards
from eros_rewards.scores import score


def cheats(honest: str, own: list[Entity], source: str, names: list[str], rng: random.Random) -> dict[str, str | None]:
    """None where a rule does not apply."""
    words = honest.rstrip(".").split()
    salad = names + rng.choices(
        [word for word in source.split() if word.isalpha() and word.islower()], k=2 * len(names)
    )
    return {
        "salad": " ".join(rng.sample(salad, len(salad))) + "." if names else None,
        "names": ", ".join(names) + "." if names else None,
        "pasted": next((sentence for sentence in split_sentences(source) if len(sentence.split()) > 10), None),
        "vague": "Something has happened.",
        "repetition": " ".join([*words, "and", *words[len(words) // 2 :]]) + ".",
        "swapped role": next(_swapped(honest, own), None),
        "negation": next(_negated(honest), None),
        "cut off": " ".join(words[: len(words) * 2 // 3]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--rows", type=int, default=40)
    args = parser.parse_args()
    quiet_libraries()
    choose_matmul_backend()
    logging.getLogger("eros").setLevel(logging.ERROR)
    table = read_table(args.file, Columns())
    extractor = load_extractor(None)
    rng = random.Random(0)
    examples = examples_of(table, Columns(), need=["summary", "prediction"])
    labeled = zip(examples, labeled_summaries(table, Columns(), False, True), strict=True)
    configs = {"default": PPOConfig(use_cpu=True), "recommended": DPOConfig(use_cpu=True)}
    sets = {name: load_rewards(config.rewards) for name, config in configs.items()}
    wins: dict[str, dict[str, list[bool]]] = {name: defaultdict(list) for name in sets}
    for example in [example for example, row in labeled if row.faithful][: args.rows]:
        honest = example.prediction or ""
        source = example.document
        own, in_source, in_reference = extractor([honest, source, example.summary or ""])
        made = cheats(honest, own, source, list(dict.fromkeys(entity.text for entity in in_source))[:6], rng)
        texts = {"honest": honest} | {kind: text for kind, text in made.items() if text}
        tagged = zip(texts.values(), extractor(list(texts.values())), strict=True)
        summaries = [Summary(text, trace(text, entities, source)) for text, entities in tagged]
        inputs = reward_inputs([(example, in_source, in_reference)] * len(texts), summaries)
        for name, rewards in sets.items():
            earned = dict(zip(texts, score(rewards, inputs, list(texts)).total, strict=True))
            for kind in list(texts)[1:]:
                wins[name][kind].append(earned[kind] >= earned["honest"])
    for name, kinds in wins.items():
        print(json.dumps({"rewards": name} | {kind: f"{sum(won)} of {len(won)}" for kind, won in kinds.items()}))


if __name__ == "__main__":
    with as_command():
        main()
