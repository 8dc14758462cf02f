"""Applies decoding options on top of those that a model was saved with."""

from copy import deepcopy
from dataclasses import dataclass

from transformers import GenerationConfig

from eros.limits import at_least, between, positive
from eros.model.loader import check_target_length
from eros.model.spancopy import SpanCopyModel
from eros_extraction.errors import ErosError

_TOKENS_PER_WORD = 2
_CLOSING_MARKS = frozenset(".,;:!?。，！？")


def word_repetition_penalty(generation: GenerationConfig) -> float:
    """Return the penalty, or 0. The option is eros's own, so a config need not have it."""
    return getattr(generation, "word_repetition_penalty", None) or 0.0


def suppress_wordless_starts(generation: GenerationConfig, model: SpanCopyModel) -> None:
    """Keep a summary from starting with punctuation or its end, which `encoder_repetition_penalty` would reward."""
    if (generation.encoder_repetition_penalty or 1) > 1:
        marks = (token for token, piece in enumerate(model.vocabulary.pieces) if piece.strip() in _CLOSING_MARKS)
        tokens = {*marks, *model.opening[1:], model.vocabulary.end_id, *(generation.begin_suppress_tokens or ())}
        generation.begin_suppress_tokens = sorted(tokens)


@dataclass(frozen=True)
class Decoding:
    """Holds the decoding options of one request. None keeps the model's own setting."""

    num_beams: int | None = None
    max_target_length: int | None = None
    min_target_length: int | None = None
    length_penalty: float | None = None
    no_repeat_ngram_size: int | None = None
    encoder_repetition_penalty: float | None = None
    word_repetition_penalty: float | None = None
    do_sample: bool | None = None
    temperature: float | None = None
    top_p: float | None = None

    def __post_init__(self) -> None:
        at_least(self, 1, "num_beams", "max_target_length")
        at_least(self, 0, "min_target_length", "no_repeat_ngram_size", "word_repetition_penalty")
        positive(self, "temperature", "top_p", "encoder_repetition_penalty")
        between(self, 0, 1, "top_p")

    def refuse_idle_sampling(self, samples: bool | None) -> None:
        if not samples and (self.temperature or self.top_p):
            raise ErosError("temperature and top_p only act on sampling. Set do_sample, or leave them out.")

    def applied_to(self, model: SpanCopyModel, words: int | None = None) -> GenerationConfig:
        """Return a copy of the model's generation config with these options, and with room for `words` words."""
        check_target_length(model, self.max_target_length)
        generation = deepcopy(model.generation_config)
        names = {"max_target_length": "max_new_tokens", "min_target_length": "min_new_tokens"}
        for name, value in vars(self).items():
            if value is not None:
                setattr(generation, names.get(name, name), value)
        if self.encoder_repetition_penalty:  # transformers refuses an int.
            generation.encoder_repetition_penalty = float(self.encoder_repetition_penalty)
        if (generation.min_new_tokens or 0) > generation.max_new_tokens:
            if self.min_target_length:
                raise ErosError(
                    f"min_target_length is {self.min_target_length}, above max_target_length "
                    f"({generation.max_new_tokens}). Lower the minimum, or raise the maximum."
                )
            generation.min_new_tokens = None  # The user's maximum outranks the model's minimum.
        if self.do_sample:
            # Left alone, BART would sample within four beams, and from the 50 likeliest actions only.
            generation.num_beams = self.num_beams or 1
            generation.top_k = 0
        self.refuse_idle_sampling(generation.do_sample)
        if (generation.num_beams or 1) == 1:
            if self.length_penalty is not None or self.encoder_repetition_penalty not in (None, 1):
                name = "encoder_repetition_penalty" if self.length_penalty is None else "length_penalty"
                raise ErosError(f"{name} only acts on beam search. Set num_beams above 1, or leave it out.")
            # Outside beam search, transformers would scale raw logits by encoder_repetition_penalty.
            generation.early_stopping = generation.length_penalty = generation.encoder_repetition_penalty = None
        suppress_wordless_starts(generation, model)
        if words is not None:
            needed = _TOKENS_PER_WORD * words + 16
            if self.max_target_length is None:
                limit = model.target_limit or needed
                generation.max_new_tokens = min(max(generation.max_new_tokens, needed), limit)
            if words > (most := generation.max_new_tokens):
                raise ErosError(f"words is {words}, but a summary has at most {most} tokens. Lower it.")
            generation.min_new_tokens = None
        return generation
