"""`--topics privacy` against the passages that people marked in OPP-115, and its time as a document grows.

    python -m benchmarks.tables.topics opp115/policies.jsonl

Every third policy, from the first, took no part in fitting the weights and the threshold.
"""

import argparse
import json
import time
from pathlib import Path
from statistics import fmean
from typing import Any

from eros.data.examples import Example
from eros.process import as_command, quiet_libraries
from eros.topics.file import read_topics
from eros.topics.search import TopicSearch, load_encoder

CATEGORIES = (
    "First Party Collection/Use",
    "Third Party Sharing/Collection",
    "Data Retention",
    "User Choice/Control",
    "User Access, Edit and Deletion",
    "Data Security",
)


def scores(search: TopicSearch, policies: list[dict[str, Any]]) -> dict[str, tuple[float, int]]:
    """Each with what it is a share of. A quote is right if most of it lies in passages of its topic."""
    present = []
    quotes = []
    absent = []
    for policy in policies:
        for part, category in zip(
            search(Example(policy["id"], policy["document"], policy["id"])), CATEGORIES, strict=True
        ):
            marked = [(s["start"], s["end"]) for s in policy["segments"] if category in s["categories"]]
            right = [
                2 * sum(max(0, min(q.end, e) - max(q.start, s)) for s, e in marked) > len(q.text) for q in part.quotes
            ]
            quotes += right
            present += [any(right)] if marked else []
            absent += [] if marked else [not part.quotes]
    shares = {"present_with_a_right_quote": present, "right_quotes": quotes, "absent_and_not_found": absent}
    return {name: (round(fmean(values), 3), len(values)) for name, values in shares.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    policies = [json.loads(line) for line in parser.parse_args().file.read_text(encoding="utf-8").splitlines()]
    quiet_libraries()
    search = TopicSearch(*read_topics("privacy"), load_encoder("cpu"))
    print("held out", scores(search, policies[::3]))
    print("fitted on", scores(search, [policy for at, policy in enumerate(policies) if at % 3]))
    words = "\n\n".join(policy["document"] for policy in policies).split(" ")
    for count in (5_000, 50_000):
        began = time.perf_counter()
        search(Example(0, " ".join(words[:count]), ""))
        print(f"{count} words: {time.perf_counter() - began:.1f} seconds")


if __name__ == "__main__":
    with as_command():
        main()
