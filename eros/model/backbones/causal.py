"""Runs decoder-only chat models. The source is the chat up to the reply, and its cache stands in for an encoder."""

import torch
from jinja2 import TemplateError
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import (
    Cache,
    DynamicCache,
    GenerationConfig,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)

from eros.data.batches import PAD, SourceBatch
from eros.data.chat import DEFAULT_PROMPT, DOCUMENT, ChatVocabulary, answer_at_once, end_of_turn, render
from eros.data.windows import MAX_SOURCE_LENGTH
from eros.model.backbones.base import Backbone
from eros.model.memory import Memory
from eros.model.settings import ModelSettings
from eros_extraction.errors import ErosError, as_eros_error

_DEFAULT_TARGET_LENGTH = 256
_SPECIAL_IDS = ("bos_token_id", "eos_token_id", "pad_token_id")


class CausalBackbone(Backbone):
    is_chat = True

    vocabulary: ChatVocabulary

    def __init__(self, pretrained: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> None:
        super().__init__(pretrained)
        name = self.config.name_or_path
        generation = self.generation_config
        if not tokenizer.chat_template:
            raise ErosError(f"model {name}: it has no chat template. Use its instruction-tuned version.")
        named = generation.eos_token_id if isinstance(generation.eos_token_id, list) else [generation.eos_token_id]
        ends = [token for token in [*named, tokenizer.eos_token_id] if token is not None]
        with as_eros_error(f"model {name}: its chat template fails", "Mend the template.", TemplateError):
            if DOCUMENT not in render(tokenizer, DOCUMENT) or not ends:
                raise TemplateError("it has no place for a message, or no end token")
            generation.eos_token_id = list(dict.fromkeys([end_of_turn(tokenizer, ends), *ends]))
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.convert_ids_to_tokens(generation.eos_token_id[0])
        generation.pad_token_id = tokenizer.pad_token_id
        self.vocabulary = ChatVocabulary(tokenizer, self.vocab_size, generation.eos_token_id)

    def default_settings(self) -> ModelSettings:
        """Replace the generation config, since a chat model comes set to sample, and to write at any length."""
        answer_at_once(self.vocabulary.tokenizer)
        tokens = {name: value for name, value in vars(self.generation_config).items() if name in _SPECIAL_IDS}
        length = min(_DEFAULT_TARGET_LENGTH, self.target_limit(self.window))
        self.pretrained.generation_config = GenerationConfig(max_new_tokens=length, **tokens)
        return ModelSettings(self.window, DEFAULT_PROMPT)

    @property
    def decoder_config(self) -> PreTrainedConfig:
        return self.config.get_text_config()

    @property
    def window(self) -> int:
        """Return the model's positions less the room for a reply. A chat model reads a document in one piece."""
        positions = self.target_limit(0)
        return min(MAX_SOURCE_LENGTH, positions - min(_DEFAULT_TARGET_LENGTH, positions // 4))

    @property
    def position_limit(self) -> int | None:
        """Keep LongRoPE to its original length. Beyond that it changes all positions at once, which breaks a cache."""
        rope = getattr(self.decoder_config, "rope_parameters", None) or {}
        if rope.get("rope_type") == "longrope":
            return rope.get("original_max_position_embeddings") or self.decoder_config.original_max_position_embeddings
        return super().position_limit

    def target_limit(self, source_length: int) -> int:
        return (self.position_limit or 2 * MAX_SOURCE_LENGTH) - source_length

    @property
    def decoder_prompt(self) -> list[int]:
        """Return the last token of every request, which `Source.ids` leaves out."""
        return self.vocabulary.request("", "a")[-1:]

    def _reproduces_logits(self, ids: Tensor) -> bool:
        half = ids.shape[1] // 2
        sources = _memory([ids[0, :half], ids[0]])  # The second row is longer, so that padding is tested too.
        memory, cache = self.attend(sources, torch.zeros(1, dtype=torch.long, device=ids.device))
        found = self.logits(self.decode(ids[:, half:], memory, cache)[0])
        expected = self.pretrained(input_ids=ids).logits[0, half:].float()
        # In half precision, the order of the sums alone moves logits by a few hundredths of their spread.
        tolerance = 1e-2 if self.pretrained.dtype == torch.float32 else 0.2
        return bool((found - expected).std() <= tolerance * expected.std())

    def encode(self, sources: SourceBatch) -> Memory:
        return _memory([row[row != PAD] for row in sources.ids])

    def attend(self, memory: Memory, documents: Tensor, cache: Cache | None = None) -> tuple[Memory, Cache | None]:
        """Run the model on each document once, however many summaries the document gets."""
        cache = self.new_cache() if cache is None else cache
        self._run(memory.last_hidden_state, memory.mask, cache)
        cache.reorder_cache(documents)
        return memory.rows(documents), cache

    def embed(self, tokens: Tensor) -> Tensor:
        """Return the ids unchanged, since no copy head mixes its own inputs with their embeddings."""
        return tokens

    def decode(self, inputs: Tensor, memory: Memory, cache: Cache | None) -> Tensor:
        written = (cache.get_seq_length() if cache else 0) - memory.mask.shape[1] + inputs.shape[1]
        mask = torch.cat([memory.mask, memory.mask.new_ones(len(inputs), written)], dim=1)
        return self._run(inputs, mask, cache)

    def _run(self, ids: Tensor, mask: Tensor, cache: Cache | None) -> Tensor:
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        inputs = {"input_ids": ids, "attention_mask": mask.long(), "position_ids": positions}
        return self.pretrained.get_decoder()(**inputs, cache=cache, use_cache=True).last_hidden_state

    def logits(self, hidden: Tensor) -> Tensor:
        config = self.decoder_config
        logits = self.pretrained.get_output_embeddings()(hidden).float()
        scale = (getattr(config, "logit_scale", None) or 1) / getattr(config, "logits_scaling", 1)  # Cohere, Granite.
        return self._capped(logits if scale == 1 else scale * logits)

    def new_cache(self) -> Cache:
        return DynamicCache(config=self.config)


def _memory(rows: list[Tensor]) -> Memory:
    """Return a memory whose states are the token ids themselves, padded on the left."""
    ids = pad_sequence(rows, batch_first=True, padding_value=PAD, padding_side="left")
    return Memory(ids.clamp(min=0), ids != PAD)
