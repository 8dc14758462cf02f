"""Greedy, sampled and beam decoding, by transformers' own `generate` over tokens and copies."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor
from transformers import Cache, GenerationConfig, GenerationMixin, LogitsProcessor, LogitsProcessorList, PreTrainedModel
from transformers.modeling_outputs import Seq2SeqLMOutput

from eros.data.batches import SourceBatch
from eros.model.spancopy import Memory, SpanCopyModel


class _Steps(PreTrainedModel, GenerationMixin):
    """Shows `generate` a model whose vocabulary is V + E wide."""

    _supports_sdpa = _supports_flash_attn = _supports_flex_attn = True

    def __init__(self, model: SpanCopyModel, generation: GenerationConfig) -> None:
        super().__init__(deepcopy(model.backbone.config))
        self.spancopy = model
        self.generation_config = generation

    def forward(
        self, decoder_input_ids: Tensor, encoder_outputs: Memory, cache: Cache, **kwargs: Any
    ) -> Seq2SeqLMOutput:
        log_probs, _ = self.spancopy.step(decoder_input_ids, encoder_outputs, cache)
        return Seq2SeqLMOutput(logits=log_probs.unsqueeze(1), cache=cache)

    def _reorder_cache(self, cache: Cache, beams: Tensor) -> Cache:
        # A document's beams all attend to the same source, so the larger half of the cache can stay where it is.
        cache.self_attention_cache.reorder_cache(beams)
        return cache


@torch.no_grad()
def generate(
    model: SpanCopyModel, sources: SourceBatch, generation: GenerationConfig, processors: Sequence[LogitsProcessor] = ()
) -> list[list[int]]:
    """Each row's actions. The last is the end token, unless the length limit came first."""
    generation = deepcopy(generation)
    generation.update(use_cache=True, cache_implementation=None, num_return_sequences=1, return_dict_in_generate=False)
    sequences = _Steps(model, generation).generate(
        encoder_outputs=model.encode(sources), logits_processor=LogitsProcessorList(processors)
    )
    end = model.vocabulary.end_id
    return [row[: row.index(end) + 1] if end in row else row for row in sequences[:, len(model.opening) :].tolist()]
