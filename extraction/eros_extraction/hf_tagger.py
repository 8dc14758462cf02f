"""Finds entities with a Hugging Face token-classification model."""

from collections.abc import Iterator
from pathlib import Path

import transformers
from transformers import CONFIG_NAME, AutoModelForTokenClassification, AutoTokenizer, pipeline
from transformers.utils import cached_file

from eros_extraction.entity import Extractor, folder_stamp
from eros_extraction.errors import ErosError, as_eros_error
from eros_extraction.pretrained import choose_device, load_pretrained, set_kernels


class HuggingFaceTagger(Extractor):
    """Loads a BIO tagger by Hub name or folder, and reads long text in overlapping windows."""

    def __init__(self, name: str, use_kernels: bool = False, device: str | None = None) -> None:
        self.spec = f"hf:{name}"
        advice = "Name a trained token-classification model, such as hf:dslim/bert-base-NER."
        with as_eros_error(f"extractor {self.spec}: cannot load it", advice, OSError, ValueError):
            tokenizer = AutoTokenizer.from_pretrained(name, split_special_tokens=True, padding_side="right")
            model, loaded = load_pretrained(AutoModelForTokenClassification, name)
        if loaded["missing_keys"]:
            raise ErosError(f"extractor {self.spec}: the model has no tagging head. {advice}")
        # RoBERTa keeps two of its positions for padding.
        positions = getattr(model.config, "max_position_embeddings", 514) - 2
        tokenizer.model_max_length = min(tokenizer.model_max_length, positions)
        self.pipeline = pipeline(
            "token-classification",
            model=model,
            tokenizer=tokenizer,
            device=choose_device(device),
            aggregation_strategy="first",
            stride=tokenizer.model_max_length // 8,
        )
        set_kernels(model, use_kernels)
        self.labels = {name.removeprefix("B-").removeprefix("I-") for name in model.config.id2label.values()} - {"O"}
        self.cased = tokenizer.tokenize("Paris") != tokenizer.tokenize("paris")
        commit = Path(cached_file(name, CONFIG_NAME) or "").parent.name  # The Hub's cache names a folder by its commit.
        self.fingerprint = f"{self.spec} {commit} {transformers.__version__} {folder_stamp(name)}"

    def tag(self, pieces: list[str]) -> Iterator[list[tuple[int, int, str]]]:
        for piece in pieces:
            groups = self.pipeline(piece) if piece.strip() else []
            yield sorted((int(group["start"]), int(group["end"]), group["entity_group"]) for group in groups)
