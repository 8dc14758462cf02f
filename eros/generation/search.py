"""Greedy and beam search, and sampling under processors, by transformers' own `generate` over tokens and copies."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor
from transformers import Cache, GenerationConfig, GenerationMixin, LogitsProcessor, LogitsProcessorList, PreTrainedModel
from transformers.modeling_outputs import Seq2SeqLMOutput

from eros.generation.active_batch import ActiveBatch
from eros.generation.processors.repetition import NoRepeatBlankLogitsProcessor, NoRepeatEntityLogitsProcessor
from eros.model.memory import Memory
from eros.model.spancopy import SpanCopyModel


class _GenerationAdapter(PreTrainedModel, GenerationMixin):
    """Shows `generate` a model whose vocabulary is V + E wide."""

    _supports_sdpa = _supports_flash_attn = _supports_flex_attn = True

    def __init__(self, model: SpanCopyModel, generation: GenerationConfig, memory: Memory) -> None:
        super().__init__(deepcopy(model.backbone.config))
        self.config.is_encoder_decoder = True  # A chat model's source, too, is in the memory and not in the sequence.
        self.spancopy, self.memory = model, memory
        self.generation_config = generation

    def forward(self, decoder_input_ids: Tensor, encoder_outputs: Any, cache: Cache, **kwargs: Any) -> Seq2SeqLMOutput:
        count, model = len(decoder_input_ids), self.spancopy
        if not cache.get_seq_length():
            rows = len(self.memory.mask)
            documents = torch.arange(rows, device=self.device).repeat_interleave(count // rows)
            self.batch = ActiveBatch(
                model.backbone, model.backbone.attend(self.memory, documents, cache)[0], cache, count
            )
        elif count > 1 and (self.generation_config.num_beams or 1) == 1:  # Beams do not show when their search is over.
            self.batch.finish(decoder_input_ids[self.batch.rows, -1] == model.vocabulary.end_id)
        log_probs, _ = model.step(decoder_input_ids[self.batch.rows], self.batch.memory, cache)
        if len(log_probs) < count:  # `generate` pads the finished rows, whatever their scores.
            log_probs = log_probs.new_zeros(count, log_probs.shape[1]).index_copy_(0, self.batch.rows, log_probs)
        return Seq2SeqLMOutput(logits=log_probs.unsqueeze(1), cache=cache)

    def _reorder_cache(self, cache: Cache, beams: Tensor) -> Cache:
        self.spancopy.backbone.reorder_beams(cache, beams)
        return cache


@torch.no_grad()
def generate(
    model: SpanCopyModel,
    memory: Memory,
    generation: GenerationConfig,
    processors: Sequence[LogitsProcessor] = (),
    num_return_sequences: int = 1,
) -> list[list[int]]:
    """The actions of the `num_return_sequences` best beams of each row.

    The last is the end token, unless the length limit came first.
    """
    generation = deepcopy(generation)
    generation.update(
        use_cache=True,
        decoder_start_token_id=model.opening[0],
        cache_implementation=None,
        num_return_sequences=num_return_sequences,
        return_dict_in_generate=False,
    )
    if generation.no_repeat_ngram_size and model.head is not None:
        processors = [NoRepeatEntityLogitsProcessor(model.vocabulary, memory.spellings), *processors]
    with model.backbone.decoding():
        sequences = _GenerationAdapter(
            model, generation, memory
        ).generate(
            encoder_outputs=Memory(memory.mask[:, :1, None]),  # It only counts the rows.
            attention_mask=memory.mask[:, :1],  # Unused, but `generate` warns without it.
            cache=model.backbone.new_cache(),
            logits_processor=LogitsProcessorList([NoRepeatBlankLogitsProcessor(model.vocabulary), *processors]),
        )
    end = model.vocabulary.end_id
    return [row[: row.index(end) + 1] if end in row else row for row in sequences[:, len(model.opening) :].tolist()]
