"""Write a blind sheet of claims for a reader to label, and the key that says where each claim came from."""

import json
import random
from dataclasses import asdict, dataclass
from pathlib import Path

from eros_extraction.sentences import Span, stripped, units
from recipes.checker_data.documents import Document

MAX_LINE_CHARS = 260


@dataclass(frozen=True)
class Summary:
    system: str
    claims: list[str]
    faithful: bool | None = None  # People's label, which only a public row has.


def numbered_spans(text: str) -> list[Span]:
    """Return the parts that a reader cites as evidence: each short line, such as a turn, or else its sentences."""
    spans: list[Span] = []
    offset = 0
    for line in text.splitlines(keepends=True):
        parts = units(line) if len(line) > MAX_LINE_CHARS else [stripped(line, 0, len(line))]
        spans += [(offset + start, offset + end) for start, end in parts if start < end]
        offset += len(line)
    return spans


def write_sheet(work: Path, name: str, summarized: list[tuple[Document, list[Summary]]]) -> None:
    """Write `keys/NAME.json` and then `sheets/NAME.txt`, which appears only when it is complete.

    A claim's `start` and `end` are offsets in its `summary`. A document's `sentences` are offsets in its `text`,
    and the sheet numbers them from 1.
    """
    lines: list[str] = []
    documents = {}
    claims: dict[str, object] = {}
    for document, summaries in summarized:
        spans = numbered_spans(document.text)
        documents[document.id] = {**asdict(document), "sentences": spans}
        lines.append(f"## DOCUMENT {document.id}")
        lines += [f"[{number}] {document.text[start:end]}" for number, (start, end) in enumerate(spans, start=1)]
        lines.append("")
        for summary in random.Random(document.id).sample(summaries, len(summaries)):
            start = 0
            for claim in summary.claims:
                claim_id = f"c{len(claims) + 1}"
                claims[claim_id] = {
                    "document": document.id,
                    "source": document.source,
                    "system": summary.system,
                    "summary": " ".join(summary.claims),
                    "start": start,
                    "end": start + len(claim),
                    **({} if summary.faithful is None else {"faithful": summary.faithful}),
                }
                lines.append(f"{claim_id}: {' '.join(claim.split())}")
                start += len(claim) + 1
            lines.append("")

    for folder in ("keys", "sheets"):
        (work / folder).mkdir(exist_ok=True)
    key = json.dumps({"documents": documents, "claims": claims}, ensure_ascii=False, indent=1)
    (work / "keys" / f"{name}.json").write_text(key, encoding="utf-8")
    partial = work / f"{name}.partial"
    partial.write_text("\n".join(lines), encoding="utf-8")
    partial.rename(work / "sheets" / f"{name}.txt")
