"""Write the rows on which bart-base is fine-tuned, to be the sampler's trained summarizer.

    python -m recipes.checker_data.tuning_rows DATA WORK
    eros sft --model_name_or_path facebook/bart-base --train_file WORK/tuning.jsonl --output_dir WORK/tuned \\
        --num_train_epochs 1 --max_source_length 512 --max_target_length 80
    eros export WORK/tuned WORK/models/bart-base-eros

The rows are each field's last documents, and the sampler begins with the first.
"""

import argparse
from pathlib import Path

from eros.data.tables import write_table
from recipes.checker_data.documents import field_documents

ROWS = {
    "news": 220,
    "clinical": 110,
    "papers": 70,
    "conversations": 100,
    "meetings": 25,
    "contracts": 25,
    "policies": 25,
}
MAX_REFERENCE_WORDS = 70


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    args = parser.parse_args()
    chosen = []
    for field, count in ROWS.items():
        rows = [
            {"id": document.id, "document": document.text, "summary": document.reference}
            for document in field_documents(field, args.data, args.work / "docs")
            if document.reference and len(document.reference.split()) <= MAX_REFERENCE_WORDS
        ]
        chosen += rows[-count:]
    write_table(args.work / "tuning.jsonl", ["id", "document", "summary"], chosen)


if __name__ == "__main__":
    main()
