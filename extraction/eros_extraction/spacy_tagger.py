"""Finds entities with a spaCy pipeline."""

import re
from collections.abc import Iterator

import spacy
from spacy.language import Language

from eros_extraction.entity import Extractor, folder_stamp
from eros_extraction.errors import ErosError, as_eros_error
from eros_extraction.speakers import with_speakers

_NOT_READ_BY_NER = {"tagger", "morphologizer", "parser", "senter", "attribute_ruler", "lemmatizer"}
_RULE = re.compile(r"(?:[^\w\s]|_){20,}")
"""Matches a horizontal rule, which spaCy would take apart mark by mark, in quadratic time."""


class SpacyTagger(Extractor):
    """Loads an installed pipeline, or one saved in a folder."""

    cased = True

    def __init__(self, name: str) -> None:
        self.spec = f"spacy:{name}"
        command = "eros setup" if name == "en_core_web_sm" else f"python -m spacy download {name}"
        advice = f"Run `{command}`, or name a folder that holds a pipeline."
        with as_eros_error(f"extractor {self.spec}: spaCy cannot load it", advice, OSError, ValueError):
            self.nlp = spacy.load(name)
        if not self.nlp.pipe_names:
            raise ErosError(f"extractor {self.spec}: the pipeline is empty. Name one that tags entities.")
        _disable_unused(self.nlp)
        taggers = [pipe for name, pipe in self.nlp.pipeline if "doc.ents" in self.nlp.get_pipe_meta(name).assigns]
        self.labels = {label for pipe in taggers for label in getattr(pipe, "labels", ())}
        self.languages = {str(self.nlp.lang)} - {"xx"}  # "xx" is spaCy's code for a multilingual pipeline.
        self.fingerprint = f"{self.spec} {self.nlp.meta['version']} {spacy.about.__version__} {folder_stamp(name)} 2"

    def tag(self, pieces: list[str]) -> Iterator[list[tuple[int, int, str]]]:
        blanked = (_RULE.sub(lambda rule: " " * len(rule[0]), piece) for piece in pieces)
        for doc in self.nlp.pipe(blanked, batch_size=8):
            spans = [(span.start_char, span.end_char, span.label_) for span in doc.ents]
            yield with_speakers(doc.text, spans) if "PERSON" in self.labels else spans


def _disable_unused(nlp: Language) -> None:
    """Disable all but the entity recognizer, unless the pipeline has rules or custom components that may read tags."""
    names = set(nlp.pipe_names)
    if names - _NOT_READ_BY_NER - {"tok2vec", "transformer"} != {"ner"}:
        return
    unused = names & _NOT_READ_BY_NER
    if "tok2vec" in names and "ner" not in getattr(nlp.get_pipe("tok2vec"), "listening_components", ["ner"]):
        unused.add("tok2vec")
    nlp.select_pipes(disable=list(unused))
