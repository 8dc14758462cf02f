"""Turn the labelled sheets into `claims.jsonl.xz`, and print the counts and the agreement with people's labels.

    python -m recipes.checker_data.labels WORK

WORK has each sheet's key in `keys/`, and its labels in `labels/`, in the form that `labelling.md` gives. `written/` has
the documents that were written together with their claims, in the form that `writing.md` gives.
"""

import argparse
import json
import lzma
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from eros_extraction.sentences import units
from recipes.checker_data.documents import opening
from recipes.checker_data.labelled_claims import FILE, TEXT_FIELDS, WRITTEN, Pieces, checksum, quotable

MIN_QUOTED_WORDS = 5
TEST_SHARE = 0.22
VALIDATION_SHARE = 0.07


def read_labels(work: Path, sheet: str) -> dict[str, list[str]]:
    """Map the id of each labelled claim to the other fields of its line."""
    lines = [line for file in sorted(work.glob(f"labels/{sheet}.*")) for line in file.read_text("utf-8").splitlines()]
    fields = [[part.strip() for part in line.split("||")] for line in lines if line.strip()]
    return {claim_id: rest for claim_id, *rest in fields}


def labelled_claim(text: str, label: list[str], sentences: Sequence[Sequence[int]]) -> dict[str, Any]:
    verdict, cited, *rest = label
    evidence = [sentences[int(number) - 1] for number in re.findall(r"\d+", cited)]
    claim = {"claim": text, "faithful": verdict == "T", "evidence": evidence}
    if verdict == "F":
        kind, wrong, correction = rest
        claim |= {"kind": kind, "wrong": _span_of(wrong, text)}
        if correction not in ("-", text):
            claim["correction"] = correction
    elif rest:
        paraphrase, planted, wrong = rest
        claim |= {"paraphrase": paraphrase, "planted": planted, "wrong": _span_of(wrong, planted)}
    return claim


def _span_of(words: str, text: str) -> tuple[int, int]:
    """Return the first place where the text has these words, and prefer a place that is not inside a longer word."""
    alone = re.search(rf"(?<!\w){re.escape(words)}(?!\w)", text)
    start = alone.start() if alone else text.index(words)
    return start, start + len(words)


def with_quotations_as_offsets(text: str, source: str) -> Pieces:
    """Replace each run of words that `source` has with its offsets there, unless it is a short part of the text."""
    words = re.findall(r"\s*\S+", text)
    shortest = min(MIN_QUOTED_WORDS, len(words))
    pieces: Pieces = []
    while words:
        runs = ("".join(words[:count]) for count in range(len(words), shortest - 1, -1))
        run = next((run for run in runs if run.lstrip() in source), None)
        if run is None:
            pieces.append(words.pop(0))
            continue
        quoted = run.lstrip()
        start = source.index(quoted)
        pieces += [run.removesuffix(quoted), [start, start + len(quoted)]]
        del words[: len(run.split())]
    return [piece for piece in pieces if piece]


def split_of(text: str) -> str:
    share = int(checksum(opening(text)), 16) % 1000 / 1000
    return "test" if share < TEST_SHARE else "validation" if share < TEST_SHARE + VALIDATION_SHARE else "train"


def labelled_documents(key: dict[str, Any], labels: dict[str, list[str]], field: str) -> Iterator[dict[str, Any]]:
    for document in key["documents"].values():
        text = document["text"]
        claims = []
        for claim_id, place in key["claims"].items():
            if place["document"] == document["id"]:
                sentence = place["summary"][place["start"] : place["end"]]
                claim = labelled_claim(sentence, labels[claim_id], document["sentences"])
                claims.append({"system": place["system"], "begins_summary": place["start"] == 0, **claim})
        record = {"id": document["id"], "field": field, "source": document["source"], "split": split_of(text)}
        if document["source"] == WRITTEN:
            yield record | {"text": text, "reference": document["reference"], "claims": claims}
            continue
        source = quotable(text, document["reference"])
        for claim in claims:
            claim |= {name: with_quotations_as_offsets(claim[name], source) for name in TEXT_FIELDS if name in claim}
        yield record | {"checksum": checksum(source), "claims": claims}


def written_documents(file: Path) -> Iterator[dict[str, Any]]:
    """Yield the documents of a file in `written/`. A claim that misquotes its evidence or itself is left out."""
    for number, block in enumerate(re.split(r"^=====\n", file.read_text("utf-8"), flags=re.MULTILINE)[1:], start=1):
        text, _, lines = block.rpartition("\n-----\n")
        sentences = units(text)
        claims = []
        for line in filter(str.strip, lines.splitlines()):
            try:
                verdict, claim, quotes, *rest = (part.strip() for part in line.split("||"))
                places = [text.replace("\n", " ").index(quote.strip()) for quote in quotes.split(";;") if quotes != "-"]
                cited = dict.fromkeys(str(sum(start <= place for start, _ in sentences)) for place in places)
                labelled = labelled_claim(claim, [verdict, ",".join(cited), *rest], sentences)
                claims.append({"system": WRITTEN, "begins_summary": True, **labelled})
            except ValueError:
                print(f"{file.name}: left out {line}")
        record = {"id": f"{file.stem}-{number}", "field": file.stem.partition("-")[0], "source": WRITTEN}
        yield record | {"split": split_of(text), "text": text, "reference": None, "claims": claims}


def print_counts(documents: list[dict[str, Any]]) -> None:
    claims = [document | claim for document in documents for claim in document["claims"]]
    for column in ("field", "system", "split"):
        print(f"| {column.title()} | Documents | Claims | True | False |\n|---|---|---|---|---|")
        for name in sorted({claim[column] for claim in claims}):
            own = [claim for claim in claims if claim[column] == name]
            true = sum(claim["faithful"] for claim in own)
            count = len({(claim["source"], claim["id"]) for claim in own})
            print(f"| {name} | {count:,} | {len(own):,} | {true:,} | {len(own) - true:,} |")
        print()
    print("Kinds of error:", dict(Counter(claim["kind"] for claim in claims if "kind" in claim)))
    print({name: sum(name in claim for claim in claims) for name in TEXT_FIELDS})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path)
    work = parser.parse_args().work
    documents: list[dict[str, Any]] = []
    for file in sorted(work.glob("keys/*.json")):
        key = json.loads(file.read_text("utf-8"))
        labels = read_labels(work, file.stem)
        field = file.stem.partition("-")[0]
        if missing := key["claims"].keys() - labels.keys():
            print(f"{file.stem} is left out, since {len(missing)} of its claims have no label.")
        elif field == "agreement":
            both = Counter((claim["faithful"], labels[name][0] == "T") for name, claim in key["claims"].items())
            print("Rows by people's label and the model's label:", dict(both))
        else:
            documents += labelled_documents(key, labels, field)
    documents += [document for file in sorted(work.glob("written/*.txt")) for document in written_documents(file)]
    lines = (json.dumps(document, ensure_ascii=False) + "\n" for document in documents)
    FILE.write_bytes(lzma.compress("".join(lines).encode()))
    print_counts(documents)


if __name__ == "__main__":
    main()
