"""Embeds sentences, for a search by meaning."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize
from transformers import AutoModel, AutoTokenizer

from eros_extraction.errors import as_eros_error
from eros_extraction.pretrained import choose_device, load_pretrained

_BATCH = 32
_CPU_BATCH = 6
_MAX_TOKENS = 160

Encode = Callable[[Sequence[str]], Tensor]
"""An encoder maps texts to vectors of length 1."""


def load_sentence_encoder(name: str, device: str | None, needed_by: str, dtype: torch.dtype = torch.float32) -> Encode:
    """Load a mean-pooling encoder. If that fails, the error names `needed_by` as the feature that needs the encoder."""
    with as_eros_error(f"{needed_by} needs {name}, and cannot load it", "Check the network.", OSError):
        tokenizer = AutoTokenizer.from_pretrained(name)
        model = load_pretrained(AutoModel, name, dtype=dtype)[0]
    model.to(choose_device(device)).eval()

    @torch.no_grad()
    def encode(texts: Sequence[str]) -> Tensor:
        vectors = torch.zeros(len(texts), model.config.hidden_size)
        size = _CPU_BATCH if model.device.type == "cpu" else _BATCH  # On a CPU, padding costs more than it saves.
        for rows in torch.tensor(list(map(len, texts))).argsort(stable=True).split(size):
            options = {"padding": True, "truncation": True, "max_length": _MAX_TOKENS, "split_special_tokens": True}
            batch = tokenizer([texts[at] for at in rows], return_tensors="pt", **options).to(model.device)
            vectors[rows] = (model(**batch).last_hidden_state * batch.attention_mask[..., None]).sum(1).float().cpu()
        return normalize(vectors)

    return encode
