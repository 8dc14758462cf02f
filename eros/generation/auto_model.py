"""What `AutoModelForSeq2SeqLM` gives for a folder that needs eros: token ids in, and token ids out."""

from dataclasses import fields
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from eros.generation.options import Decoding
from eros.generation.summarizer import Summarizer
from eros.model.writer import save_model
from eros_extraction.errors import ErosError

_OUR_NAMES = {"max_new_tokens": "max_target_length", "min_new_tokens": "min_target_length"}
_DECODING = [option.name for option in fields(Decoding) if option.name not in _OUR_NAMES.values()]
_PASSED_BY_AUTO = ("config", "adapter_kwargs", "_from_auto", "trust_remote_code")


class SpanCopyForConditionalGeneration(nn.Module):
    """Entities and picked sentences are found in text, so `generate` reads its ids back into that."""

    def __init__(self, summarizer: Summarizer) -> None:
        super().__init__()
        self.summarizer = summarizer
        self.model = summarizer.model
        self.config = self.model.backbone.config
        self.generation_config = self.model.generation_config

    @property
    def device(self) -> torch.device:
        return self.model.device

    def generate(self, input_ids: Tensor, attention_mask: Tensor | None = None, **options: Any) -> Tensor:
        """As in transformers, each row opens with the decoder's start token, and is padded on the right."""
        model = self.model
        words = self.model.vocabulary
        for side in ("max", "min"):
            if length := options.pop(f"{side}_length", None):
                options.setdefault(f"{side}_new_tokens", length - 1)
        _refuse("generate", [name for name in options if name not in (*_OUR_NAMES, *_DECODING)])
        texts = words.tokenizer.decode(input_ids.tolist(), skip_special_tokens=True, clean_up_tokenization_spaces=False)
        documents = [text.removeprefix(model.settings.source_prefix) for text in texts]
        summaries = self.summarizer(documents, **{_OUR_NAMES.get(name, name): v for name, v in options.items()})
        rows = [
            torch.tensor([*model.opening, *words.tokenize(s)[0], *[words.end_id] * (not s.truncated)])
            for s in summaries
        ]
        return pad_sequence(rows, batch_first=True, padding_value=words.tokenizer.pad_token_id).to(input_ids.device)

    def forward(self, *inputs: Any, **options: Any) -> None:
        raise ErosError("this model has no logits over tokens alone. Call generate, or train it with eros's trainers.")

    def save_pretrained(self, folder: str | Path) -> None:
        save_model(self.model, Path(folder))


def load(
    name: str, revision: str | None = None, dtype: Any = "auto", **options: Any
) -> SpanCopyForConditionalGeneration:
    _refuse("from_pretrained", [name for name, value in options.items() if value and name not in _PASSED_BY_AUTO])
    dtype = "float32" if dtype in ("auto", None) else str(dtype).removeprefix("torch.")
    revision = None if Path(name).exists() else revision
    summarizer = Summarizer.from_pretrained(name, revision=revision, dtype=dtype, device="cpu")
    return SpanCopyForConditionalGeneration(summarizer).eval()


def _refuse(method: str, names: list[str]) -> None:
    if names:
        raise ErosError(f"{method} of a model of eros does not take {names[0]}. Leave it out, or use eros.Summarizer.")
