"""Runs encoder-decoders: BART, T5, PEGASUS, and any other whose parts reproduce its logits when called as here."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import Cache, PreTrainedModel, PreTrainedTokenizerBase
from transformers.activations import NewGELUActivation

from eros.data.batches import PAD, SourceBatch
from eros.data.vocabulary import Vocabulary
from eros.model.backbones.attention import cross_attention_cache, empty_cache
from eros.model.backbones.base import Backbone
from eros.model.backbones.encoder import encode_rows, encode_together, global_attention
from eros.model.backbones.segments import ABSOLUTE_POSITIONS, Segments, allow_packing, packs, takes_boolean_mask
from eros.model.memory import Memory
from eros.model.settings import ModelSettings
from eros.terminal import log
from eros_extraction.errors import ErosError

_TRUSTED_TYPES = ("bart", "t5", "pegasus")
"""A model of any other type is compared with its own forward pass when it is loaded."""
_RELATIVE_WINDOWS = {"longt5": 4096}
_T5_WINDOW = 512
"""Relative positions set no limit, so these are the lengths that the models were trained on."""


class Seq2SeqBackbone(Backbone):
    def __init__(self, pretrained: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> None:
        super().__init__(pretrained)
        if getattr(self.config, "attention_type", None) == "block_sparse":
            raise ErosError(
                f"eros cannot run {self.config.model_type} with block-sparse attention, whose result depends on the "
                'padding and on earlier inputs. Use LED or LongT5, or set "attention_type": "original_full" in its '
                "config.json."
            )
        generation = self.generation_config
        end = generation.eos_token_id
        self.vocabulary = Vocabulary(tokenizer, self.vocab_size, end[0] if isinstance(end, list) else end)
        if generation.decoder_start_token_id is None:
            generation.decoder_start_token_id = tokenizer.pad_token_id
        allow_packing(pretrained)
        for name, module in list(pretrained.named_modules()):
            if isinstance(module, NewGELUActivation):  # Flan-T5 computes this GELU in eight operations.
                pretrained.set_submodule(name, torch.nn.GELU("tanh"))

    def default_settings(self) -> ModelSettings:
        """Take a T5's prefix for summarization, and that task's options where the generation config has none."""
        task = dict((getattr(self.config, "task_specific_params", None) or {}).get("summarization", {}))
        prefix = task.pop("prefix", "")
        for name, value in task.items() if prefix else ():
            if getattr(self.generation_config, name, value) is None:
                setattr(self.generation_config, name, value)
        self._start_with_language_code()
        return ModelSettings(self.window, getattr(self.config, "prefix", None) or prefix)

    def _start_with_language_code(self) -> None:
        """Make the decoder of mBART or NLLB start with the code of the tokenizer's `tgt_lang`, as in pretraining.

        Without a `tgt_lang`, a code in the generation config stays. Otherwise the language is the source's.
        """
        tokenizer = self.vocabulary.tokenizer
        if not getattr(tokenizer, "src_lang", None):
            return
        if not tokenizer.tgt_lang:
            if set(self.decoder_prompt) - {tokenizer.bos_token_id, tokenizer.eos_token_id, tokenizer.pad_token_id}:
                return
            log.warning(
                f"the tokenizer has no tgt_lang, so summaries are in {tokenizer.src_lang}. For another language, "
                "save the model with a tokenizer whose src_lang and tgt_lang name it."
            )
        code = tokenizer.convert_tokens_to_ids(tokenizer.tgt_lang or tokenizer.src_lang)
        if code == tokenizer.unk_token_id:
            raise ErosError(f"model {self.config.name_or_path}: its tokenizer's language is unknown. Mend tgt_lang.")
        if code in self.decoder_prompt:
            return
        # mBART-25's texts end with the code, and its decoder starts from a target's last token.
        if self.config.model_type == "mbart" and not self.vocabulary.source_opening:
            self.generation_config.update(decoder_start_token_id=code, forced_bos_token_id=None)
        else:
            self.generation_config.update(decoder_start_token_id=tokenizer.eos_token_id, forced_bos_token_id=code)

    @property
    def window(self) -> int:
        config = self.config
        limit = getattr(config, "max_encoder_position_embeddings", self.position_limit)
        return limit or _RELATIVE_WINDOWS.get(config.model_type, _T5_WINDOW)

    @property
    def decoder_prompt(self) -> list[int]:
        forced = self.generation_config.forced_bos_token_id  # BART starts from its end token, and must write <s>.
        return [self.generation_config.decoder_start_token_id] + ([] if forced is None else [forced])

    def _reproduces_logits(self, ids: Tensor) -> bool:
        if self.config.model_type in _TRUSTED_TYPES:
            return True
        expected = self.pretrained(input_ids=ids, decoder_input_ids=ids, **global_attention(self.config, ids)).logits
        [states] = encode_rows(self.pretrained.get_encoder(), list(ids))
        found = self.logits(self.decode(self.embed(ids), Memory(states[None]), None)[0])
        return torch.allclose(found, expected[0].float(), atol=1e-2, rtol=1e-2)

    def encode(self, sources: SourceBatch) -> Memory:
        sizes = [[size for size in row if size != PAD] for row in sources.windows.tolist()]
        windows = [part for ids, row in zip(sources.ids, sizes, strict=True) for part in ids[: sum(row)].split(row)]
        encoder = self.pretrained.get_encoder()
        if self.sharded:
            joined = torch.cat(encode_together(encoder.eval() if self.state_cache else encoder, windows))
        elif self.state_cache:
            joined = torch.cat(self.state_cache.encode_rows(encoder, windows))
        else:
            joined = torch.cat(encode_rows(encoder, windows))
        states = pad_sequence(list(joined.split(list(map(sum, sizes)))), batch_first=True)
        return Memory(states, sources.ids != PAD, tokens=len(joined))

    def attend(self, memory: Memory, documents: Tensor, cache: Cache | None = None) -> tuple[Memory, Cache | None]:
        """Compute the cross-attention keys and values once for each document, however many summaries it gets."""
        decoder = self.pretrained.get_decoder()
        states = memory.last_hidden_state
        mask = memory.mask
        if self.sharded:
            return memory.rows(documents), cache
        if not packs(decoder):
            return memory.rows(documents), cross_attention_cache(decoder, memory, documents, cache)
        segments = Segments(mask.sum(1).tolist(), list(range(len(mask))))
        packed: dict[str, Any] = {**memory, "last_hidden_state": states[mask][None], "mask": None, "segments": segments}
        return Memory(**packed).rows(documents), cache

    def embed(self, tokens: Tensor) -> Tensor:
        return self.pretrained.get_decoder().embed_tokens(tokens)

    def decode(self, inputs: Tensor, memory: Memory, cache: Cache | None) -> Tensor:
        return self.pretrained.get_decoder()(
            inputs_embeds=inputs,
            encoder_hidden_states=memory.last_hidden_state,
            **self._masks(inputs, memory.mask, cache),
            cache=cache,
            use_cache=cache is not None,
            **({"segments": memory.segments} if memory.segments else {}),
        ).last_hidden_state

    def decode_rows(self, inputs: Tensor, lengths: list[int], memory: Memory, cache: Cache | None) -> Tensor:
        if not memory.segments or self.config.model_type not in ABSOLUTE_POSITIONS:
            return self.decode(inputs, memory, cache)
        packed = self.decode(inputs, replace(memory, segments=replace(memory.segments, packed_rows=lengths)), cache)
        return pad_sequence(packed[0].split(lengths), batch_first=True)

    def _masks(self, inputs: Tensor, sources: Tensor | None, cache: Cache | None) -> dict[str, Tensor | None]:
        """Build the attention masks. Left to transformers, each would wait for the device to look for padding."""
        if sources is None or not takes_boolean_mask(self.pretrained):
            return {"encoder_attention_mask": sources}
        count = inputs.shape[1]
        seen = 0 if cache is None else cache.get_seq_length()
        width = seen + count if cache is None else cache.get_mask_sizes(count, 0)[0]
        positions = torch.arange(count, device=inputs.device) + seen
        causal = torch.arange(width, device=inputs.device) <= positions[:, None]
        return {"encoder_attention_mask": sources[:, None, None], "attention_mask": causal[None, None]}

    def logits(self, hidden: Tensor) -> Tensor:
        if getattr(self.config, "scale_decoder_outputs", False):
            hidden = hidden * hidden.shape[-1] ** -0.5
        logits = self._capped(self.pretrained.get_output_embeddings()(hidden).float())
        bias = getattr(self.pretrained, "final_logits_bias", None)
        return logits if bias is None else logits.add_(bias)

    def new_cache(self) -> Cache:
        return empty_cache()
