"""Runs greedy search, beam search and sampling over tokens and copies, through transformers' own `generate`."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import (
    Cache,
    EncoderRepetitionPenaltyLogitsProcessor,
    GenerationConfig,
    GenerationMixin,
    LogitsProcessor,
    LogitsProcessorList,
    PreTrainedModel,
)
from transformers.modeling_outputs import Seq2SeqLMOutput

from eros.data.alignment import Source
from eros.data.batches import padded
from eros.generation.active_batch import ActiveBatch
from eros.generation.copy_ahead import CopyAhead
from eros.generation.processors.blanks import NoRepeatBlankLogitsProcessor
from eros.generation.processors.copy_marginal import CopyMarginalLogitsProcessor
from eros.generation.processors.repetition import repetition_processors
from eros.model.backbones.attention import select_rows
from eros.model.memory import Memory
from eros.model.spancopy import SpanCopyModel
from eros.model.spellings import Spellings, spelled_out, unpadded


class _GenerationAdapter(PreTrainedModel, GenerationMixin):
    """Shows `generate` a model whose vocabulary is V + E wide."""

    _supports_sdpa = _supports_flash_attn = _supports_flex_attn = True

    def __init__(
        self, model: SpanCopyModel, generation: GenerationConfig, memory: Memory, sources: Sequence[Source]
    ) -> None:
        super().__init__(deepcopy(model.backbone.config))
        self.config.is_encoder_decoder = True  # A chat model's source, too, is in the memory and not in the sequence.
        self.spancopy = model
        self.memory = memory
        self.generation_config = generation
        self.copy_ahead = CopyAhead(model, sources[0].ids.tolist(), generation.max_new_tokens) if sources else None

    def prepare_inputs_for_generation(self, input_ids: Tensor, cache: Cache, **kwargs: Any) -> dict[str, Any]:
        """Pass on all the tokens so far, since the head needs more than the last one."""
        return {"decoder_input_ids": input_ids, "cache": cache}

    def forward(
        self,
        decoder_input_ids: Tensor,
        cache: Cache,
        encoder_outputs: Any = None,
        attention_mask: Any = None,
        **kwargs: Any,
    ) -> Seq2SeqLMOutput:
        """Decode one step. The unused parameters are there because `generate` checks this signature."""
        count = len(decoder_input_ids)
        model = self.spancopy
        if not cache.get_seq_length():
            rows = len(self.memory.mask)
            documents = torch.arange(rows, device=self.device).repeat_interleave(count // rows)
            memory, _ = model.backbone.attend(self.memory, documents, cache)
            self.batch = ActiveBatch(memory, cache, count, self.device)
        elif (beams := self.generation_config.num_beams or 1) > 1:
            self.batch.finish(self.ended[self.batch.rows // beams])
        elif count > 1:
            self.batch.finish(decoder_input_ids[self.batch.rows, -1] == model.vocabulary.end_id)
        if count == 1 and self.copy_ahead and cache.is_croppable and not any(cache.is_sliding):
            return Seq2SeqLMOutput(
                logits=self.copy_ahead(decoder_input_ids, self.batch.memory, cache)[None], cache=cache
            )
        log_probs, _ = model.step(decoder_input_ids[self.batch.rows], self.batch.memory, cache, count=1)
        if len(log_probs) < count:  # `generate` discards what the finished rows write, but it must not be a copy.
            filler = log_probs.new_zeros(count, log_probs.shape[1])
            filler[:, model.vocabulary.size :] = -torch.inf
            log_probs = filler.index_copy_(0, self.batch.rows, log_probs)
        return Seq2SeqLMOutput(logits=log_probs.unsqueeze(1), cache=cache)

    # These two hooks are private to `generate`, so pyproject.toml pins transformers.

    def _beam_search_has_unfinished_sequences(
        self, can_improve: Tensor, is_finished: Tensor, has_stopped: Tensor, early_stopping: bool | str
    ) -> Tensor:
        """Note the documents that take no more hypotheses. `generate` would decode their beams until the last ends."""
        self.ended = ~can_improve[:, 0] | (is_finished.all(1) & (early_stopping is True))
        return ~self.ended.all() & ~has_stopped.all()

    def _reorder_cache(self, cache: Cache, beams: Tensor) -> Cache:
        rows = self.batch.rows  # A beam is only ever replaced by one of the same document.
        select_rows(cache, torch.arange(len(rows), device=rows.device) + beams[rows] - rows, same_sources=True)
        return cache


class _OnSpelledOutText(LogitsProcessor):
    """Applies a processor to each beam's text, with the copies replaced by their tokens."""

    def __init__(self, rule: LogitsProcessor, model: SpanCopyModel, spellings: Sequence[Spellings]) -> None:
        self.rule = rule
        self.vocabulary = model.vocabulary
        self.spellings = spellings

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        beams = len(input_ids) // len(self.spellings)
        rows = [
            spelled_out(self.vocabulary, actions[:1], actions[1:], self.spellings[at // beams])[0]
            for at, actions in enumerate(input_ids.tolist())
        ]
        right_aligned = padded([tokens[::-1] for tokens in rows]).flip(1).to(input_ids.device)
        return self.rule(torch.where(right_aligned < 0, input_ids[:, :1], right_aligned), scores)


def _source_actions(model: SpanCopyModel, memory: Memory, sources: Sequence[Source]) -> Tensor:
    """Return a row [B, N] of each source's tokens, the end token and all the copies, padded with the end token."""
    vocabulary = model.vocabulary
    copies = torch.arange(0 if memory.spellings is None else memory.spellings.shape[1]) + vocabulary.size
    rows = [torch.cat([torch.tensor([*source.ids.tolist(), vocabulary.end_id]), copies]) for source in sources]
    return pad_sequence(rows, batch_first=True, padding_value=vocabulary.end_id).to(model.device)


@torch.no_grad()
def generate(
    model: SpanCopyModel,
    memory: Memory,
    documents: list[str],
    generation: GenerationConfig,
    processors: Sequence[LogitsProcessor] = (),
    num_return_sequences: int = 1,
    sources: Sequence[Source] = (),
) -> list[list[int]]:
    """Return the actions of each row's `num_return_sequences` best beams.

    A beam's last action is the end token, unless the length limit came first. `documents` are the rows' texts,
    `sources` are what the model read of them, and `processors` act on the scores of actions.
    """
    vocabulary = model.vocabulary
    rules = list(processors)
    marginal = None
    spellings = [] if memory.spellings is None else unpadded(memory.spellings)
    if model.spells_copies:
        marginal = CopyMarginalLogitsProcessor(model, spellings, processors)
        rules = [marginal]
    if (penalty := generation.encoder_repetition_penalty) not in (None, 1):
        rules.append(EncoderRepetitionPenaltyLogitsProcessor(penalty, _source_actions(model, memory, sources)))
    on_text = repetition_processors(generation, vocabulary.tokenizer, documents)
    rules += [rule if memory.entity_inputs is None else _OnSpelledOutText(rule, model, spellings) for rule in on_text]
    generation = deepcopy(generation)
    generation.update(
        use_cache=True,
        decoder_start_token_id=model.opening[0],
        cache_implementation=None,
        no_repeat_ngram_size=0,
        encoder_repetition_penalty=None,
        num_return_sequences=num_return_sequences,
        return_dict_in_generate=False,
    )
    adapter = _GenerationAdapter(model, generation, memory, sources)
    with model.backbone.decoding():
        sequences = adapter.generate(
            encoder_outputs=Memory(memory.mask[:, :1, None]),  # `generate` only counts its rows.
            attention_mask=memory.mask[:, :1],  # Unused, but `generate` warns without it.
            cache=model.backbone.new_cache(),
            logits_processor=LogitsProcessorList([NoRepeatBlankLogitsProcessor(vocabulary), *rules]),
        )
    end = vocabulary.end_id
    found = [row[: row.index(end) + 1] if end in row else row for row in sequences[:, len(model.opening) :].tolist()]
    return [marginal.actions(at // num_return_sequences, row) for at, row in enumerate(found)] if marginal else found
