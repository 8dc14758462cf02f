"""Importing this registers EEPD with spaCy: `nlp.add_pipe("eepd", config={"path": DIR})`.

It has no entry point. spaCy would import one, and eros with it, for every pipeline that anyone loads.
"""

from spacy.language import Language
from spacy.tokens import Doc
from spacy.util import filter_spans

from eros_extraction.loader import load_extractor


@Language.factory("eepd", assigns=["doc.ents", "doc.spans"])
class EEPDComponent:
    """Puts EEPD's entities in `doc.spans[name]`, and in `doc.ents` where they overlap no earlier component's."""

    def __init__(self, nlp: Language, name: str, path: str) -> None:
        self.name = name
        self.extractor = load_extractor(f"eepd:{path}", pronouns=True)
        self.labels = tuple(sorted(self.extractor.labels))

    def __call__(self, doc: Doc) -> Doc:
        entities = self.extractor([doc.text])[0]
        spans = [s for e in entities if (s := doc.char_span(e.start, e.end, e.label, alignment_mode="expand"))]
        doc.spans[self.name] = spans
        doc.set_ents(filter_spans(s for s in spans if not any(t.ent_type for t in s)), default="unmodified")
        return doc
