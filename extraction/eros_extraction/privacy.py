"""Groups PD-Sum's labels by the questions that the reader of a privacy policy has."""

from eros_extraction.entity import Extractor

QUESTIONS = {
    "What": ("data", "data_compulsory", "data_optional"),
    "From whom": ("source_direct", "source_indirect"),
    "For whom": ("target_direct", "target_in_direct"),
    "How": ("medium",),
    "Why": ("reason",),
}


def has_privacy_labels(extractor: Extractor) -> bool:
    return any(label in extractor.labels for labels in QUESTIONS.values() for label in labels)
