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
from itertools import islice, permutations
from pathlib import Path
from typing import Any

import regex
import spacy

from eros_extraction.sentences import split_sentences, units
from eros_rewards.claims.questions import questions, refers_back
from recipes.checker_data import edits
from recipes.checker_data.briefs import briefs, chats
from recipes.checker_data.speech import reported

Row = dict[str, Any]

SUMMEDITS = [f"summedits_{field}" for field in ("news", "podcast", "qmsumm", "ectsum", "sales_call")]
AS_THEY_ARE = {"factcg": 360, "scifact": 320, "fm2": 160}
RAGTRUTH = {"ragtruth_summary": (120, 620), "ragtruth_qa": (260, 260), "ragtruth_data2txt": (90, 70)}
"""Each set gives at most this many false claims, and this many true claims."""
PAIRS = {"defacto_train": 330, "bump": 150, "vitaminc": 260, **dict.fromkeys(SUMMEDITS, 55)}
MADE = {edits.exceptions: 170, edits.modals: 110, edits.quantifiers: 70, edits.parties: 100, edits.numbers: 70}
SPEECH = 170
SPLICES = 130
PLANTED = {edits.names: 190, edits.numbers: 140, edits.modals: 70, edits.parties: 40}
"""These errors are put into chat models' true claims. The full document is kept, so that the evidence can mislead."""
VALIDATION = {"defacto_validation": 160, "ragtruth_summary": 60, "scifact": 70, "factcg": 50, "bump": 30}
VALIDATION |= dict.fromkeys(SUMMEDITS, 20)
TEST = {"defacto_validation": 200, "ragtruth_summary": 90, "scifact": 100}
MEASURE_ONLY = {"diasumfact": 300, "contractnli": 204, "summedits_samsum": 120, "cliff": 80}
_RUNNING_TEXT = ("wice", "fm2", "frank", "ragtruth_qa", "scifact", "factcg", "defacto_train", "bump")
_HINTS = {edits.exceptions: edits.EXCEPTION, edits.modals: regex.compile(r" (?:may|might|must) ")}
_HINTS |= {edits.numbers: edits.NUMBER}
"""An edit applies only to a sentence that matches its hint, so other sentences need no parsing."""
_PLAIN_SENTENCE = regex.compile(r"\p{Lu}[^\"“”\n|]{45,220}\.")


class Mix:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.rng = random.Random(0)
        self.nlp = spacy.load("en_core_web_sm")
        self.all_rows = cache(self._read)

    def _read(self, name: str) -> list[Row]:
        rows = [json.loads(line) for line in (self.folder / f"{name}.jsonl").read_text("utf-8").splitlines()]
        return random.Random(name).sample(rows, len(rows))

    def rows(self, name: str, split: str = "train") -> list[Row]:
        return [row for row in self.all_rows(name) if _split(name, row["document"]) == split]

    def held_out(self, name: str, split: str, count: int) -> list[Row]:
        """Return `count` rows, half true and half false where the set has enough of each."""
        rows = self.rows(name, split)
        rare, common = sorted(([row for row in rows if row["faithful"] is label] for label in (True, False)), key=len)
        rare = rare[: count // 2]
        return [_row(row["document"], row["prediction"], row["faithful"]) for row in (rare + common)[:count]]

    def training(self) -> Iterator[tuple[str, list[Row]]]:
        for name, count in AS_THEY_ARE.items():
            yield name, self.held_out(name, "train", count)
        for name, (most_false, most_true) in RAGTRUTH.items():
            claims = [claim for row in self.rows(name) for claim in _claims(row)]
            self.rng.shuffle(claims)
            false, true = ([claim for claim in claims if claim["faithful"] is label] for label in (False, True))
            yield name, false[:most_false] + true[:most_true]
        for name, count in PAIRS.items():
            yield name, _paired(name, islice(self._pairs(name), count))
        true = [row for row in self.rows("defacto_train") if row["faithful"]][:150]
        false = [row for row in self.rows("defacto_train") if not row["faithful"]][-80:]
        yield "defacto_train", [_row(row["document"], row["prediction"], row["faithful"]) for row in true + false]
        for kind, count in MADE.items():
            yield kind.__name__, _paired(kind.__name__, islice(self._made(kind), count))
        yield "speakers", _paired("speakers", islice(self._speech(), SPEECH))
        yield "splices", _paired("splices", islice(self._splices(), SPLICES))
        for error, count in PLANTED.items():
            yield f"planted {error.__name__}", _paired(f"planted {error.__name__}", islice(self._planted(error), count))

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

    def _splices(self) -> Iterator[tuple[str, str, str]]:
        """Yield pairs whose false claim splices two sentences. Half of the true claims join the two with "and"."""
        for document in self._running_text():
            texts = [t for t in split_sentences(document)[:12] if _PLAIN_SENTENCE.fullmatch(t) and not refers_back(t)]
            pairs = list(permutations((parsed[:] for parsed in self.nlp.pipe(texts[:5])), 2))
            if made := [(a, b, false) for a, b in pairs if b[0].pos_ != "CCONJ" for false in edits.splices(a, b)]:
                a, b, false = self.rng.choice(made)
                joined = f"{a.text[:-1]}, and {b.text if b[0].pos_ == 'PROPN' else b.text[0].lower() + b.text[1:]}"
                true = joined if self.rng.random() < 0.5 else edits.pair(a, [], self.rng)[0]
                yield " ".join(texts[:5]), true, false

    def _planted(self, kind: Any) -> Iterator[tuple[str, str, str]]:
        hint = _HINTS.get(kind, regex.compile(""))
        sets = ["ragtruth_summary"] + ["ragtruth_qa"] * (kind is not edits.names)
        rows = [row for name in sets for row in self.rows(name) if row["faithful"] and hint.search(row["document"])]
        claims = sorted({(row["document"], claim["prediction"]) for row in rows for claim in _claims(row)})
        parse = cache(self.nlp)
        for document, claim in self.rng.sample(claims, len(claims)):
            if _PLAIN_SENTENCE.fullmatch(claim) and hint.search(claim):
                sentence = self.nlp(claim)[:]
                if errors := list(kind(sentence, parse(document[:4000]) if kind is edits.names else document)):
                    yield document, claim, edits.edited(claim, self.rng.choice(errors))

    def _speech(self) -> Iterator[tuple[str, str, str]]:
        """Yield pairs about a few turns of two speakers, who are numbered or given first names from the news."""
        news = " ".join(sorted({row["document"] for row in self.rows("defacto_train")}))
        names = sorted(set(regex.findall(r"(?<=[a-z], said |\bMP )\p{Lu}\p{Ll}{2,}(?= \p{Lu})", news)))
        documents = {
            row["document"] for name in ("summedits_sales_call", "summedits_qmsumm") for row in self.rows(name)
        }
        found = []
        for document in sorted(documents):
            turns = regex.findall(r"(?m)^([^:\n]{2,30}): (.+)$", document)
            for at, (speaker, said) in enumerate(turns):
                near = turns[max(0, at - self.rng.randint(1, 2)) : at + self.rng.randint(2, 3)]
                others = sorted({name for name, _ in near} - {speaker})
                for sentence in (s for s in self.nlp(said).sents if len(others) == 1 and 7 <= len(s) <= 30):
                    numbered = self.rng.sample(["#Person1#", "#Person2#"], 2)
                    a, b = self.rng.choice([self.rng.sample(names, 2)] * 3 + [numbered, [speaker, others[0]]])
                    excerpt = "\n".join(f"{a if name == speaker else b}: {text}" for name, text in near)
                    true = reported(sentence, a, b)
                    false = reported(sentence, b, a)
                    if true and false and len(excerpt) < 900:
                        found.append((excerpt, true, false))
        yield from self.rng.sample(found, len(found))


def _split(name: str, document: str) -> str:
    """Choose a document's split by its first letters, since sets share articles with different spacing and cuts."""
    if name in MEASURE_ONLY:
        return "test"
    share = hashlib.sha256(regex.sub(r"\W", "", document.lower())[:80].encode()).digest()[0] / 256
    if name == "defacto_validation":
        return "validation" if share < 0.45 else "test"
    if name == "defacto_train":
        return "train"
    return "validation" if share < 0.18 else "test" if share < 0.42 and name in TEST else "train"


def _claims(row: Row) -> Iterator[Row]:
    """Yield a summary's claims as rows. A claim is false if people marked words in it."""
    for question in questions(row["document"], row["prediction"], [], ("en",)):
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
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps({"set": name, **row}) + "\n" for name, rows in sets for row in rows), "utf-8")
    print(path, *(f"  {name}: {len(rows)}, {sum(r['faithful'] for r in rows)} true" for name, rows in sets), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("claims", type=Path)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    mix = Mix(args.claims)
    _write(args.out / "train.jsonl", list(mix.training()))
    validation = [(name, mix.held_out(name, "validation", n)) for name, n in VALIDATION.items()]
    validation += [("briefs", _paired("briefs", briefs(args.claims.parent)))]
    validation += [("chats", [_row(*row) for row in chats(args.claims.parent)])]
    _write(args.out / "validation.jsonl", validation)
    _write(
        args.out / "test.jsonl", [(name, mix.held_out(name, "test", n)) for name, n in (TEST | MEASURE_ONLY).items()]
    )


if __name__ == "__main__":
    main()
