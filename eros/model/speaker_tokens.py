"""Lets a T5 read a numbered speaker such as `#Person1#` as it reads a first name, since it has learned on names."""

import json
from collections import Counter
from collections.abc import Iterable

from tokenizers.models import Unigram
from transformers import PreTrainedTokenizerBase

from eros.terminal import log
from eros_extraction.speakers import NUMBERED, ORDINARY_NAMES

_MOST_SPEAKERS = 4


def name_speakers(tokenizer: PreTrainedTokenizerBase, documents: Iterable[str]) -> None:
    """Give the token of a first name to each of the commonest numbered speakers, in a Unigram tokenizer such as T5's.

    No weight changes, and texts decode as they were written. The name itself is then spelled in shorter pieces.
    """
    backend = tokenizer.backend_tokenizer
    if not isinstance(backend.model, Unigram):
        return
    counts = Counter(label for document in documents for label in NUMBERED.findall(document) if " " not in label)
    known = tokenizer.get_vocab()
    labels = [label for label, _ in counts.most_common(_MOST_SPEAKERS) if f"▁{label}" not in known]
    names = [name for name in ORDINARY_NAMES if f"▁{name}" in known]
    if renamed := {f"▁{name}": f"▁{label}" for name, label in zip(names, sorted(labels), strict=False)}:
        model = json.loads(backend.to_str())["model"]
        pieces = [(renamed.get(piece, piece), score) for piece, score in model["vocab"]]
        backend.model = Unigram(pieces, model["unk_id"], model["byte_fallback"])
        log.info(f"The model reads {', '.join(sorted(labels))} as first names.")
