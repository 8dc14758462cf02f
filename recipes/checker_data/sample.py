"""Sample summaries from several summarizers, and write one blind sheet of their claims for each field named.

    python -m recipes.checker_data.sample DATA WORK news papers news

WORK has the model-written documents in `docs/`, and in `models/` each summarizer as `eros export` writes it.
A sheet takes documents that no sheet has yet, so a run that was stopped can be started again.
"""

import argparse
import json
import random
import re
from dataclasses import dataclass
from functools import cache
from itertools import zip_longest
from pathlib import Path

import ctranslate2
from tokenizers import Tokenizer

from eros_extraction.sentences import has_final_stop, split_sentences
from recipes.checker_data.documents import PUBLIC, WRITTEN, Document, field_documents
from recipes.checker_data.sheets import Summary, numbered_spans, write_sheet

DOCUMENTS_OF_A_SHEET = 27
CLAIMS_OF_A_DOCUMENT = 14
CLAIMS_OF_A_SUMMARY = 3
MIN_CLAIM_WORDS = 5
# Copies of a source sentence and invented names are easy to judge, so only these shares of them are kept.
COPIES_KEPT = 0.05
INVENTED_NAMES_KEPT = 0.35
# Given a full contract or policy, the summarizers only restate its title. So each sampled summary is of an excerpt.
EXCERPTED = {"contracts", "policies"}
EXCERPT_WORDS = 130
# The prompts of the instruction-tuned models.
PROMPTS = {
    **dict.fromkeys(["news", "papers"], "Summarize:\n\n{}"),
    **dict.fromkeys(["conversations", "meetings", "clinical"], "{}\n\nBriefly summarize that dialogue."),
    **dict.fromkeys(EXCERPTED, "{}\n\nSummarize the most important terms above in two full sentences."),
}
_SPEAKERS_TURN = re.compile(r"\S+(?: \S+)? ?: ")
_PRONOUN = re.compile(r"(he|she|they|it|his|her|their|its|this|these)\b", re.IGNORECASE)
_NAME_OR_NUMBER = re.compile(r"(?<= )[A-Z][a-z]{2,}|\d+")


@dataclass(frozen=True)
class System:
    model: str
    hypotheses: int
    temperature: float | None  # None stands for beam search.
    share: float = 1.0  # The share of the documents that it summarizes, since the large models are slow.

    @property
    def name(self) -> str:
        return f"{self.model}-{'beams' if self.temperature is None else 'sampled'}"


SYSTEMS = [
    System("flan-t5-large", 3, 0.6, share=0.35),
    System("bart-base-eros", 2, None),
    System("flan-t5-base", 4, 0.6),
    System("bart-base-eros", 4, 0.7),
    System("bart-large-cnn", 2, 0.9, share=0.45),
    System("flan-t5-small", 2, 0.6, share=0.6),
]


@cache
def _load(folder: Path) -> tuple[ctranslate2.Translator, Tokenizer]:
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.enable_truncation(1024)
    return ctranslate2.Translator(str(folder / "ctranslate2"), intra_threads=1), tokenizer


def summarize(system: System, texts: list[str], field: str, models: Path) -> list[list[str]]:
    """Return the system's summaries of each text."""
    translator, tokenizer = _load(models / system.model)
    is_bart = system.model.startswith("bart")
    prompt = "{}" if is_bart else PROMPTS[field]
    search = {"beam_size": 3}
    sampling = {"beam_size": 1, "sampling_topk": 8, "sampling_temperature": system.temperature}
    results = translator.translate_batch(
        [tokenizer.encode(prompt.format(text)).tokens for text in texts],
        target_prefix=[["<s>"]] * len(texts) if is_bart else None,
        max_batch_size=6,
        num_hypotheses=system.hypotheses,
        min_decoding_length=12,
        max_decoding_length=60,
        no_repeat_ngram_size=3,
        disable_unk=True,
        **(search if system.temperature is None else sampling),
    )
    ids = tokenizer.get_vocab()
    return [[tokenizer.decode([ids[token] for token in tokens]) for tokens in result.hypotheses] for result in results]


def _excerpt(text: str, rng: random.Random) -> str:
    """Return a random run of sentences, of about `EXCERPT_WORDS` words."""
    spans = numbered_spans(text)
    start = rng.choice([start for start, _ in spans if len(text[start:].split()) >= EXCERPT_WORDS] or [0])
    return text[start : next((end for _, end in spans if len(text[start:end].split()) >= EXCERPT_WORDS), None)]


def saved_summaries(system: System, documents: list[Document], field: str, work: Path) -> dict[str, list[str]]:
    """Return the system's summaries by document id, and sample those that `samples/` does not hold yet."""
    file = work / "samples" / f"{system.name}.jsonl"
    file.parent.mkdir(exist_ok=True)
    file.touch()
    saved = dict(json.loads(line) for line in file.read_text().splitlines())
    missing = {}
    for document in documents:
        rng = random.Random(system.name + document.id)
        if document.id not in saved and rng.random() < system.share:
            is_excerpted = field in EXCERPTED and system.temperature is not None
            missing[document.id] = _excerpt(document.text, rng) if is_excerpted else document.text
    new = dict(zip(missing, summarize(system, list(missing.values()), field, work / "models"), strict=True))
    with file.open("a") as lines:
        lines.write("".join(json.dumps(item) + "\n" for item in new.items()))
    return saved | new


def _words(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.lower()))


def choose_claims(document: Document, candidates: list[tuple[str, str]]) -> list[Summary]:
    """Keep the distinct, finished sentences of the candidates, which are pairs of a system's name and a summary."""
    rng = random.Random(document.id)
    source = _words(document.text)
    seen: set[str] = set()
    summaries = []
    room = CLAIMS_OF_A_DOCUMENT
    for system, text in candidates:
        claims: list[str] = []
        follows_a_gap = False
        for sentence in split_sentences(" ".join(text.split()))[: min(CLAIMS_OF_A_SUMMARY, room)]:
            words = _words(sentence)
            invents = any(name.lower() not in source for name in _NAME_OR_NUMBER.findall(sentence))
            chance = COPIES_KEPT if words in source else INVENTED_NAMES_KEPT if invents else 1
            is_sentence = has_final_stop(sentence) and len(words.split()) >= MIN_CLAIM_WORDS
            is_sentence &= not _SPEAKERS_TURN.match(sentence)
            lost_antecedent = follows_a_gap and _PRONOUN.match(sentence)
            follows_a_gap = words in seen or not is_sentence or bool(lost_antecedent) or rng.random() >= chance
            if not follows_a_gap:
                claims.append(sentence)
            seen.add(words)
        if claims:
            summaries.append(Summary(system, claims))
            room -= len(claims)
    return summaries


def sample_sheet(field: str, data: Path, work: Path) -> None:
    done = sorted((work / "sheets").glob(f"{field}-*.txt"))
    keys = [json.loads((work / "keys" / f"{sheet.stem}.json").read_text(encoding="utf-8")) for sheet in done]
    used = {document for key in keys for document in key["documents"]}
    documents = [document for document in field_documents(field, data, work / "docs") if document.id not in used]
    if len(documents) > 1.3 * DOCUMENTS_OF_A_SHEET:  # A small remainder gets no sheet of its own.
        documents = documents[:DOCUMENTS_OF_A_SHEET]
    if not documents:
        raise SystemExit(f"Every document of the field {field} is on a sheet already.")

    outputs = {system.name: saved_summaries(system, documents, field, work) for system in SYSTEMS}
    sheet = []
    for document in documents:
        # The systems take turns, so that each is heard before the document has its fill of claims.
        by_system = [[(name, text) for text in texts.get(document.id, [])] for name, texts in outputs.items()]
        candidates = [candidate for turn in zip_longest(*by_system) for candidate in turn if candidate]
        reference = [("reference", document.reference)] if document.reference else []
        sheet.append((document, choose_claims(document, reference + candidates)))
    write_sheet(work, f"{field}-{len(done) + 1:02}", sheet)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("fields", nargs="+", choices=[*PUBLIC, *WRITTEN])
    args = parser.parse_args()
    ctranslate2.set_random_seed(0)
    for field in args.fields:
        sample_sheet(field, args.data, args.work)


if __name__ == "__main__":
    main()
