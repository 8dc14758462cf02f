"""Greedy, sampled and beam decoding, by transformers' own `generate` over tokens and copies."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor
from transformers import Cache, GenerationConfig, GenerationMixin, LogitsProcessor, LogitsProcessorList, PreTrainedModel
from transformers.modeling_outputs import Seq2SeqLMOutput

from eros.data.vocabulary import Vocabulary
from eros.generation.echoes import Echoes
from eros.model.spancopy import Memory, SpanCopyModel
from eros.model.unfinished import Unfinished

MOST_BLANKS = 4
"""In a row. bart-large-cnn's own 3-gram blocking allows three of a kind, so its usual output stays as it is."""


class _NoSilence(LogitsProcessor):
    """bart-large can write <s>, or spaces, until the length limit."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.blanks = vocabulary.blanks

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        tails = input_ids[:, 1:][:, -MOST_BLANKS:].tolist()
        stuck = [len(tail) == MOST_BLANKS and self.blanks.issuperset(tail) for tail in tails]
        if not any(stuck):
            return scores
        silenced = scores.index_fill(1, input_ids.new_tensor(list(self.blanks)), -torch.inf)
        return torch.where(scores.new_tensor(stuck, dtype=torch.bool)[:, None], silenced, scores)


class _Steps(PreTrainedModel, GenerationMixin):
    """Shows `generate` a model whose vocabulary is V + E wide."""

    _supports_sdpa = _supports_flash_attn = _supports_flex_attn = True

    def __init__(self, model: SpanCopyModel, generation: GenerationConfig, memory: Memory) -> None:
        super().__init__(deepcopy(model.backbone.config))
        self.spancopy, self.memory = model, memory
        self.generation_config = generation

    def forward(self, decoder_input_ids: Tensor, encoder_outputs: Any, cache: Cache, **kwargs: Any) -> Seq2SeqLMOutput:
        count, model = len(decoder_input_ids), self.spancopy
        if not cache.get_seq_length():
            rows = len(self.memory.mask)
            documents = torch.arange(rows, device=self.device).repeat_interleave(count // rows)
            self.batch = Unfinished(model.attend(self.memory, documents, cache)[0], cache, count)
        elif count > 1 and (self.generation_config.num_beams or 1) == 1:  # Beams do not show when their search is over.
            self.batch.finish(decoder_input_ids[self.batch.rows, -1] == model.vocabulary.end_id)
        log_probs, _ = model.step(decoder_input_ids[self.batch.rows], self.batch.memory, cache)
        if len(log_probs) < count:  # `generate` pads the finished rows, whatever their scores.
            log_probs = log_probs.new_zeros(count, log_probs.shape[1]).index_copy_(0, self.batch.rows, log_probs)
        return Seq2SeqLMOutput(logits=log_probs.unsqueeze(1), cache=cache)

    def _reorder_cache(self, cache: Cache, beams: Tensor) -> Cache:
        # A document's beams all attend to the same source, so the larger half of the cache can stay where it is.
        cache.self_attention_cache.reorder_cache(beams)
        return cache


@torch.no_grad()
def generate(
    model: SpanCopyModel,
    memory: Memory,
    generation: GenerationConfig,
    processors: Sequence[LogitsProcessor] = (),
    each: int = 1,
) -> list[list[int]]:
    """The actions of `each` best beams of each row. The last is the end token, unless the length limit came first."""
    generation = deepcopy(generation)
    generation.update(
        use_cache=True, cache_implementation=None, num_return_sequences=each, return_dict_in_generate=False
    )
    if generation.no_repeat_ngram_size and model.head is not None:
        processors = [Echoes(model.vocabulary, memory.spellings), *processors]
    with model.casting_once():
        sequences = _Steps(model, generation, memory).generate(
            encoder_outputs=Memory(memory.last_hidden_state[:, :1]),  # It only counts the rows.
            logits_processor=LogitsProcessorList([_NoSilence(model.vocabulary), *processors]),
        )
    end = model.vocabulary.end_id
    return [row[: row.index(end) + 1] if end in row else row for row in sequences[:, len(model.opening) :].tolist()]
