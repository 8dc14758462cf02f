"""Asks a small language model whether a text's words are in the order of a sentence."""

from collections.abc import Sequence

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from eros_extraction.errors import as_eros_error
from eros_extraction.pretrained import choose_device, fastest_dtype, load_pretrained, refuse_missing_weights

_RUN_WORDS = 100
"""A longer text is scored in runs of this many words, so that any length fits the model."""


class WordOrder:
    """Compares a text with its words reversed. Rare names, which would raise a perplexity, affect both orders alike."""

    def __init__(self, name: str, device: str | None) -> None:
        target = choose_device(device)
        with as_eros_error(f"cannot load {name}", "Name a causal language model", OSError, ValueError):
            self.tokenizer = AutoTokenizer.from_pretrained(name)
            model, loaded = load_pretrained(AutoModelForCausalLM, name, dtype=fastest_dtype(target))
            refuse_missing_weights(loaded, unless="embed_positions")
        self.model = model.to(target).eval()

    def gain(self, text: str) -> float:
        """Return how much likelier the text is forwards, in nats a word. Shuffled words gain nothing on average."""
        words = [word.strip(".,;:") for word in text.split()]
        runs = [words[at : at + _RUN_WORDS] for at in range(0, len(words), _RUN_WORDS)]
        return sum(self._difference(run) for run in runs) / max(1, len(words))

    @torch.no_grad()
    def _difference(self, words: Sequence[str]) -> float:
        texts = [" " + " ".join(order) for order in (words, words[::-1])]
        # With a space before each word, both orders have the same tokens, and so need no padding.
        rows = self.tokenizer(texts, add_special_tokens=False, split_special_tokens=True, verbose=False)["input_ids"]
        length = min(*map(len, rows), self.model.config.max_position_embeddings - 1)
        ids = torch.tensor([[self.tokenizer.eos_token_id, *row[:length]] for row in rows], device=self.model.device)
        log_probs = self.model(ids).logits[:, :-1].float().log_softmax(2).gather(2, ids[:, 1:, None]).sum((1, 2))
        return (log_probs[0] - log_probs[1]).item()
