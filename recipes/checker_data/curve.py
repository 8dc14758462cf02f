"""Print the AUC of a run's checkpoints on held-out news and conversations, by the model's probability alone.

    python -m recipes.checker_data.curve runs/checker-rows/test.jsonl nli:NAME runs/checker-shipped/checkpoint-*

Every model reads the default checker's passages, with ordinary names for numbered speakers.
"""

import argparse
import random
from pathlib import Path

import torch

from eros.data.columns import Columns
from eros.data.labeled_summaries import labeled_summaries
from eros.data.tables import read_table
from eros.evaluation.agreement import agreement
from eros.process import as_command, quiet_libraries
from eros_extraction.pretrained import fastest_dtype
from eros_rewards.claims.deberta import project_positions_once
from eros_rewards.claims.entailment import SHIPPED, CheckerSettings, load_entailment_model

FIELDS = "news", "conversations"
ROWS_OF_A_FIELD = 120


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", type=Path)
    parser.add_argument("checkers", nargs="+")
    args = parser.parse_args()
    quiet_libraries()
    device = torch.device("cpu")
    retrieve = CheckerSettings.read(SHIPPED).retriever(device)
    all_rows = labeled_summaries(read_table(args.rows, Columns()), Columns(), False, True)
    for checker in args.checkers:
        model = load_entailment_model(checker, fastest_dtype(device))
        model.settings.name_speakers = True
        project_positions_once(model.backbone)
        for field in FIELDS:
            own = [row for row in all_rows if row.example.row["set"] == field]
            rows = random.Random(0).sample(own, ROWS_OF_A_FIELD)
            claims = [row.example.prediction or "" for row in rows]
            pairs = [(row.example.document, claim) for row, claim in zip(rows, claims, strict=True)]
            passages = [found.passage for found in retrieve(pairs)]
            scores = [judgement.supported for judgement in model.judgements(passages, claims)]
            auc = agreement(rows, scores, [score >= 0.5 for score in scores])["auc"]
            print(f"{checker}, {field}: {auc:.3f}", flush=True)


if __name__ == "__main__":
    with as_command():
        main()
