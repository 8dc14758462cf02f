"""Write the rows that the default checker is trained, calibrated and tested on.

    python -m recipes.checker_data.mix DATA/claims runs/checker-rows

No document is in two splits. A training row is one claim, or one of a pair that differs in a claim.
"""

import argparse
import hashlib
import json
import random
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import regex
import spacy

from eros.data.tables import write_table
from eros_extraction.sentences import split_sentences, units
from eros_rewards.claims.questions import questions, refers_back
from recipes.checker_data import edits
from recipes.checker_data.briefs import briefs
from recipes.checker_data.documents import opening
from recipes.checker_data.labelled_claims import WRITTEN, labelled_documents

Row = dict[str, Any]


class Counts(NamedTuple):
    """A field gives this many pairs of each kind, and this many true and false claims without a twin."""

    corrected: int
    planted: int
    true: int
    false: int


SUMMEDITS = [f"summedits_{field}" for field in ("news", "podcast", "qmsumm", "ectsum", "sales_call")]
OURS = {
    "conversations": Counts(corrected=230, planted=50, true=220, false=120),
    "news": Counts(corrected=160, planted=35, true=190, false=120),
    "meetings": Counts(corrected=20, planted=15, true=35, false=20),
    "clinical": Counts(corrected=15, planted=10, true=30, false=25),
    "papers": Counts(corrected=10, planted=10, true=20, false=15),
    "contracts": Counts(corrected=25, planted=50, true=40, false=25),
    "policies": Counts(corrected=25, planted=55, true=40, false=25),
    "written_conversations": Counts(corrected=150, planted=0, true=330, false=220),
    "written_contracts": Counts(corrected=80, planted=0, true=200, false=120),
    "written_assistant": Counts(corrected=70, planted=0, true=180, false=90),
}
GARBLED_KEPT = 0.4
"""A garbled claim is easy to fail, so only this share of them is trained on."""
AS_THEY_ARE = {"defacto_train": 120, "factcg": 40, "scifact": 40}
RAGTRUTH = {"ragtruth_summary": (70, 130), "ragtruth_qa": (15, 25)}
"""Each set gives at most this many false claims, and this many true claims."""
PAIRS = {"defacto_train": 45, "bump": 25, "vitaminc": 40, **dict.fromkeys(SUMMEDITS, 8)}
MADE = {edits.exceptions: 50, edits.modals: 25, edits.quantifiers: 15}
OUR_VALIDATION = {"conversations": 60, "news": 60, "contracts": 20, "meetings": 20}
OUR_VALIDATION |= {"written_conversations": 60, "written_contracts": 44, "written_assistant": 44}
VALIDATION = {"defacto_validation": 40, "scifact": 20}
RAGTRUTH_VALIDATION = 60
OUR_TEST = {"news": 260, "conversations": 260, "written_assistant": 100}
MEASURE_ONLY = {
    "contractnli": 120,
    "diasumfact": 120,
    "faceval": 80,
    "refmatters": 80,
    "summedits_samsum": 60,
    "cliff": 70,
    "faithbench": 40,
}
_RUNNING_TEXT = ("wice", "fm2", "frank", "ragtruth_qa", "scifact", "factcg", "defacto_train", "bump")
_HINTS = {edits.exceptions: edits.EXCEPTION, edits.modals: regex.compile(r" (?:may|might|must) ")}
"""An edit applies only to a sentence that matches its hint, so other sentences need no parsing."""
_PLAIN_SENTENCE = regex.compile(r"\p{Lu}[^\"“”\n|]{45,220}\.")


class Mix:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.rng = random.Random(0)
        self.nlp = spacy.load("en_core_web_sm")
        self.all_rows = cache(self._read)
        self.labelled = list(labelled_documents(folder.parent))
        self.labelled_openings = {opening(document["text"]) for document in self.labelled}

    def _read(self, name: str) -> list[Row]:
        rows = [json.loads(line) for line in (self.folder / f"{name}.jsonl").read_text("utf-8").splitlines()]
        if name not in MEASURE_ONLY:  # An article that has labelled claims belongs to their split alone.
            rows = [row for row in rows if opening(row["document"]) not in self.labelled_openings]
        return random.Random(name).sample(rows, len(rows))

    def rows(self, name: str, split: str = "train") -> list[Row]:
        return [row for row in self.all_rows(name) if _split(name, row["document"]) == split]

    def balanced(self, name: str, split: str, count: int) -> list[Row]:
        rows = _balanced(self.rows(name, split), count)
        return [_row(row["document"], row["prediction"], row["faithful"]) for row in rows]

    def ragtruth_claims(self, name: str, split: str) -> list[Row]:
        claims = [claim for row in self.rows(name, split) for claim in _claims(row)]
        return random.Random(name).sample(claims, len(claims))

    def our_claims(self, name: str, split: str) -> list[Row]:
        """Return the labelled claims of a set's split in a fixed random order, each with its `document`."""
        claims = [
            claim | {"document": document["text"]}
            for document in self.labelled
            for claim in document["claims"]
            if document["split"] == split and _set_of(document["field"], claim["system"]) == name
        ]
        return random.Random(name).sample(claims, len(claims))

    def our_held_out(self, field: str, split: str, count: int) -> list[Row]:
        """Return claims that summarizers wrote, and none of a reference."""
        claims = [claim for claim in self.our_claims(field, split) if claim["system"] != "reference"]
        return [_marked(claim, "claim", claim["faithful"]) for claim in _balanced(claims, count)]

    def our_training(self, field: str, counts: Counts) -> list[Row]:
        claims = self.our_claims(field, "train")
        claims = [claim for claim in claims if claim.get("kind") != "garbled" or self.rng.random() < GARBLED_KEPT]
        corrected = [claim for claim in claims if "correction" in claim][: counts.corrected]
        planted = [claim for claim in claims if "planted" in claim][: counts.planted]
        twins = [(claim, "correction", "claim") for claim in corrected]
        twins += [(claim, "paraphrase", "planted") for claim in planted]
        rows = []
        for at, (claim, true, false) in enumerate(twins):
            rows += [_marked(claim, name, name == true) | {"pair": f"{field} {at}"} for name in (true, false)]
        for label, count in ((True, counts.true), (False, counts.false)):
            single = [claim for claim in claims if claim["faithful"] is label and claim not in corrected]
            rows += [_marked(claim, "claim", label) for claim in single[:count]]
        return rows

    def training(self) -> Iterator[tuple[str, list[Row]]]:
        for field, counts in OURS.items():
            yield field, self.our_training(field, counts)
        for name, count in AS_THEY_ARE.items():
            yield name, self.balanced(name, "train", count)
        for name, (most_false, most_true) in RAGTRUTH.items():
            claims = self.ragtruth_claims(name, "train")
            false, true = ([claim for claim in claims if claim["faithful"] is label] for label in (False, True))
            yield name, false[:most_false] + true[:most_true]
        for name, count in PAIRS.items():
            yield name, _paired(name, islice(self._pairs(name), count))
        for kind, count in MADE.items():
            yield kind.__name__, _paired(kind.__name__, islice(self._made(kind), count))

    def validation(self) -> Iterator[tuple[str, list[Row]]]:
        for field, count in OUR_VALIDATION.items():
            yield field, self.our_held_out(field, "validation", count)
        for name, count in VALIDATION.items():
            yield name, self.balanced(name, "validation", count)
        yield "ragtruth_summary", _balanced(self.ragtruth_claims("ragtruth_summary", "validation"), RAGTRUTH_VALIDATION)
        yield "briefs", _paired("briefs", briefs(self.folder.parent))

    def test(self) -> Iterator[tuple[str, list[Row]]]:
        for field, count in OUR_TEST.items():
            yield field, self.our_held_out(field, "test", count)
        for name, count in MEASURE_ONLY.items():
            yield name, self.balanced(name, "test", count)

    def _pairs(self, name: str) -> Iterator[tuple[str, str, str]]:
        """Yield a document with a true claim and a false claim."""
        rows = self.rows(name)
        true = dict[tuple[str, str], list[str]]()
        for row in (row for row in rows if row["faithful"]):
            true.setdefault((row["document"], row.get("pair", "")), []).append(row["prediction"])
        revised = {(row.get("pair"), row["prediction"]): row["document"] for row in rows if row["faithful"]}
        for row in (row for row in rows if not row["faithful"]):
            document = row["document"]
            false = row["prediction"]
            partners = true.get((document, row.get("pair", "")), [])
            if name == "vitaminc":
                if partners and (row["pair"], false) in revised:
                    yield document, partners[0], false
            elif right := row.get("correction") or row.get("original") or next(iter(partners), None):
                before = split_sentences(right)
                after = split_sentences(false)
                changed = [at for at, (a, b) in enumerate(zip(before, after, strict=False)) if a != b]
                if len(before) == len(after) and len(changed) == 1 and not refers_back(after[at := changed[0]]):
                    # A true edit of the same sentence, where there is one, so that both are edited.
                    reworded = [own[at] for own in map(split_sentences, partners) if len(own) == len(before)]
                    yield document, self.rng.choice(sorted(set(reworded) - {before[at]}) or [before[at]]), after[at]

    def _made(self, kind: Any) -> Iterator[tuple[str, str, str]]:
        hint = _HINTS.get(kind, regex.compile(""))
        for document in self._running_text():
            if hint.search(document) and (made := next(self._made_from(document, kind, hint), None)):
                yield made

    def _made_from(self, document: str, kind: Any, hint: Any) -> Iterator[tuple[str, str, str]]:
        spans = units(document)
        for at in self.rng.sample(range(len(spans)), len(spans)):
            text = document[slice(*spans[at])]
            if _PLAIN_SENTENCE.fullmatch(text) and hint.search(text) and not refers_back(text):
                first = max(0, at - self.rng.randint(0, 2))
                last = min(len(spans) - 1, at + self.rng.randint(0, 2))
                excerpt = document[spans[first][0] : spans[last][1]]
                sentence = self.nlp(text)[:]
                if errors := list(kind(sentence, excerpt)):
                    yield excerpt, *edits.pair(sentence, self.rng.choice(errors), self.rng)

    def _running_text(self) -> list[str]:
        documents = sorted({row["document"] for name in _RUNNING_TEXT for row in self.rows(name)})
        return self.rng.sample(documents, len(documents))


def _set_of(field: str, system: str) -> str:
    """Name the set of a labelled claim. The claims that were written with their documents form three sets."""
    if system != WRITTEN:
        return field
    return f"written_{field if field in ('conversations', 'contracts') else 'assistant'}"


def _split(name: str, document: str) -> str:
    """Choose a document's split by its first letters, since sets share articles with different spacing and cuts."""
    if name in MEASURE_ONLY:
        return "test"
    share = hashlib.sha256(regex.sub(r"\W", "", document.lower())[:80].encode()).digest()[0] / 256
    if name.startswith("defacto_"):
        return name.removeprefix("defacto_")
    return "validation" if share < 0.18 else "train"


def _balanced(rows: Sequence[Row], count: int) -> list[Row]:
    """Return the first `count` rows, half true and half false where there are enough of each."""
    rare, common = sorted(([row for row in rows if row["faithful"] is label] for label in (True, False)), key=len)
    return (rare[: count // 2] + common)[:count]


def _marked(claim: Row, name: str, faithful: bool) -> Row:
    """Return a row for the text `name` of a labelled claim, with its evidence and any wrong words."""
    row = _row(claim["document"], claim[name], faithful)
    row["evidence_sentences"] = "\n".join(claim["document"][start:end] for start, end in claim["evidence"])
    return row if faithful else row | {"wrong_words": claim[name][slice(*claim["wrong"])]}


def _claims(row: Row) -> Iterator[Row]:
    """Yield a summary's claims as rows. A claim is false if people marked words in it."""
    for question in questions([(row["document"], row["prediction"], [])], ("en",))[0]:
        start, end = question.span
        is_own = not refers_back(row["prediction"][start:end]) or not row["spans"]
        wrong = any(span["start"] < end and start < span["end"] for span in row["spans"])
        if not (question.absent or question.unverifiable) and end - start > 30 and (is_own or wrong):
            yield _row(row["document"], question.hypothesis, not wrong)


def _paired(name: str, pairs: Iterator[tuple[str, str, str]]) -> list[Row]:
    return [
        _row(document, claim, claim is true) | {"pair": f"{name} {at}"}
        for at, (document, true, false) in enumerate(pairs)
        for claim in (true, false)
    ]


def _row(document: str, prediction: str, faithful: bool) -> Row:
    return {"document": document, "prediction": prediction, "faithful": faithful}


def _write(path: Path, sets: Sequence[tuple[str, list[Row]]]) -> None:
    # A document's rows stay together, so that its sentences are embedded once.
    named = sorted(({"set": name, **row} for name, rows in sets for row in rows), key=itemgetter("document"))
    write_table(path, list(dict.fromkeys(name for row in named for name in row)), named)
    print(path, *(f"  {name}: {len(rows)}, {sum(r['faithful'] for r in rows)} true" for name, rows in sets), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("claims", type=Path)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    mix = Mix(args.claims)
    _write(args.out / "train.jsonl", list(mix.training()))
    _write(args.out / "validation.jsonl", list(mix.validation()))
    _write(args.out / "test.jsonl", list(mix.test()))


if __name__ == "__main__":
    main()
