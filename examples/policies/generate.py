"""Write the sample of privacy policies beside this file. All its text is model-written, and every company invented.

A policy is sentences from `templates.yaml`, filled at random and in varying order. Beside the facts that
its summary gives, it names other firms, places and periods, so that a summarizer must pick the right ones.
No company name is in two splits.
"""

import json
import random
from pathlib import Path

import yaml

SIZES = {"train": 240, "validation": 50, "test": 40}

TEXTS = yaml.safe_load(Path(__file__).with_name("templates.yaml").read_text(encoding="utf-8"))


def policy(rng: random.Random, names: list[str]) -> dict[str, str]:
    """Return one row, and remove its company names from `names`."""
    slots = {
        role: f"{names.pop()} {rng.choice(TEXTS['kinds'])}"
        for role in ("company", "partner", "buyer", "rival", "auditor")
    }
    for roles, choices in [
        (("city", "other_city"), TEXTS["cities"]),
        (("country", "other_country"), TEXTS["countries"]),
        (("period", "other_period"), TEXTS["periods"]),
        (("data", "more_data", "no_data"), TEXTS["data"]),
        (("product",), TEXTS["products"]),
        (("purpose",), TEXTS["purposes"]),
    ]:
        slots.update(zip(roles, rng.sample(choices, len(roles)), strict=True))
    facts = [rng.choice(list(topic.items())) for topic in TEXTS["facts"]]
    body = [rng.choice(forms) for _, forms in facts] + rng.sample(TEXTS["asides"], rng.randint(3, 5))
    rng.shuffle(body)
    document = " ".join([rng.choice(TEXTS["openings"]), *body])
    return {"document": document.format(**slots), "summary": "".join(gist for gist, _ in facts).format(**slots)}


def write(folder: Path) -> None:
    rng = random.Random(0)
    names = [start + middle + end for start in TEXTS["starts"] for middle in TEXTS["middles"] for end in TEXTS["ends"]]
    rng.shuffle(names)
    for split, size in SIZES.items():
        rows = [{"id": f"{split}-{n}", **policy(rng, names), "origin": "model-written"} for n in range(1, size + 1)]
        (folder / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")


if __name__ == "__main__":
    write(Path(__file__).parent)
