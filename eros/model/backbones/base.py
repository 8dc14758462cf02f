"""Defines what the heads, generation and training need of a pretrained model. Each family implements `Backbone`.

B is the sources, R the rows being decoded, S source tokens, T positions, V the vocabulary, D the model's width.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import linear
from transformers import Cache, GenerationConfig, PreTrainedConfig, PreTrainedModel

from eros.data.batches import SourceBatch
from eros.data.vocabulary import Vocabulary
from eros.matmul import uses_mkl_on_amd, weights_first
from eros.model.backbones.encoder import StateCache
from eros.model.memory import Memory
from eros.model.settings import ModelSettings
from eros_extraction.errors import ErosError


class Backbone(nn.Module, ABC):
    """Wraps `pretrained`, a transformers model or a `PeftModel` around one."""

    is_chat: ClassVar[bool] = False
    """A chat model takes a prompt, has no copy head, and is trained by TRL."""

    vocabulary: Vocabulary

    def __init__(self, pretrained: PreTrainedModel) -> None:
        super().__init__()
        self.pretrained = pretrained
        self.state_cache: Any = None
        """The cache holds the encoder's states while the encoder is frozen."""
        self.processor_files: dict[str, bytes] = {}
        """Other programs need these files to load a model that also reads images."""
        self.sharded = False
        """Under sharding, ranks gather each layer together, so a pass must call every layer exactly once."""

    @property
    def config(self) -> PreTrainedConfig:
        return self.pretrained.config

    @property
    def decoder_config(self) -> PreTrainedConfig:
        return getattr(self.config, "decoder", None) or self.config

    @property
    def generation_config(self) -> GenerationConfig:
        return self.pretrained.generation_config

    @property
    def device(self) -> torch.device:
        return self.pretrained.device

    @property
    def vocab_size(self) -> int:
        """Return the number of logits, which can differ from the tokenizer's length."""
        return self.pretrained.get_output_embeddings().weight.shape[0]

    @property
    def position_limit(self) -> int | None:
        """Return the most tokens that the decoder can take, or None for relative positions, as in T5."""
        config = self.decoder_config
        return getattr(config, "max_decoder_position_embeddings", getattr(config, "max_position_embeddings", None))

    def target_limit(self, source_length: int) -> int | None:
        """Return the most tokens that the model can write after a source of `source_length` tokens."""
        return self.position_limit

    @abstractmethod
    def default_settings(self) -> ModelSettings:
        """Return the settings for a model that eros did not save, and set its generation config to summarize."""

    @property
    @abstractmethod
    def window(self) -> int:
        """Return the most source tokens to encode at once."""

    @property
    @abstractmethod
    def decoder_prompt(self) -> list[int]:
        """Return the tokens that every summary is forced to start with. They do not count as actions."""

    @torch.no_grad()
    def verify(self, ids: Tensor) -> None:
        """Raise ErosError unless the methods below reproduce the model's own logits for `ids` [1, T]."""
        with suppress(AttributeError, TypeError, ValueError, RuntimeError, IndexError):
            if self.eval()._reproduces_logits(ids):
                return
        examples = "Llama, Qwen, Gemma or Mistral" if self.is_chat else "BART, T5 or PEGASUS"
        raise ErosError(f"eros cannot run {self.config.model_type} models. Use {examples}.")

    @abstractmethod
    def _reproduces_logits(self, ids: Tensor) -> bool: ...

    @abstractmethod
    def encode(self, sources: SourceBatch) -> Memory:
        """Return the sources' states [B, S, D] with their mask."""

    @abstractmethod
    def attend(self, memory: Memory, documents: Tensor, cache: Cache | None = None) -> tuple[Memory, Cache | None]:
        """Return the memory and the cache for R summaries, where `documents` [R] gives each summary's source."""

    @abstractmethod
    def embed(self, tokens: Tensor) -> Tensor:
        """Turn token ids [...] into the decoder's inputs [..., D]."""

    @abstractmethod
    def decode(self, inputs: Tensor, memory: Memory, cache: Cache | None) -> Tensor:
        """Run the decoder on inputs [R, T, D], and return its states [R, T, D]. A `cache` is read and extended."""

    def decode_rows(self, inputs: Tensor, lengths: list[int], memory: Memory, cache: Cache | None) -> Tensor:
        """Like `decode` for whole rows of these `lengths`, where the states of the padding may be anything."""
        return self.decode(inputs, memory, cache)

    @abstractmethod
    def logits(self, hidden: Tensor) -> Tensor:
        """Return the model's own logits o_g [N, V] for the states [N, D], in fp32."""

    @abstractmethod
    def new_cache(self) -> Cache: ...

    def freeze_encoder(self, cache_gigabytes: float) -> None:
        """Freeze the encoder and the embeddings that it shares, and from now on encode each document only once."""
        if self.is_chat:
            raise ErosError("freeze_encoder: a chat model has no encoder. Leave it out, and try use_peft.")
        self.pretrained.get_encoder().requires_grad_(False)
        self.pretrained.get_input_embeddings().requires_grad_(False)
        self.state_cache = StateCache(cache_gigabytes)

    def unfreeze_encoder(self) -> None:
        """Undo `freeze_encoder`, if an earlier trainer called it."""
        if self.state_cache is not None:
            self.requires_grad_(True)
            self.state_cache = None

    @contextmanager
    def decoding(self) -> Iterator[None]:
        """Suit the decoder's linear layers to a loop of steps, each of which has few rows.

        autocast casts the frozen weights once for the loop. It keeps a cast only if the weight requires a gradient.
        """
        parts = self.pretrained.get_decoder(), self.pretrained.get_output_embeddings()
        autocasts = torch.is_autocast_enabled(self.device.type) and not torch.is_grad_enabled()
        frozen = [weights for part in parts for weights in part.parameters() if autocasts and not weights.requires_grad]
        swaps = self.device.type == "cpu" and not autocasts and uses_mkl_on_amd()
        linears = [layer for part in parts for layer in _plain_linears(part)] if swaps else []
        forwards = {layer: partial(weights_first, layer) for layer in linears if layer.weight.dtype == torch.float32}
        for weights in frozen:
            weights.requires_grad_(True)
        try:
            with _forwarded_by(forwards):
                yield
        finally:
            for weights in frozen:
                weights.requires_grad_(False)
            torch.clear_autocast_cache()

    def frozen_weights_in(self, dtype: torch.dtype) -> AbstractContextManager[None]:
        """Keep a cast copy of each frozen linear layer, which a CPU's autocast would otherwise make in every pass."""

        def forward(layer: nn.Linear, cast: Tensor, inputs: Tensor) -> Tensor:
            return linear(inputs, cast if torch.is_autocast_enabled("cpu") else layer.weight, layer.bias)

        frozen = [layer for layer in _plain_linears(self) if not layer.weight.requires_grad]
        return _forwarded_by({layer: partial(forward, layer, layer.weight.to(dtype)) for layer in frozen})

    def unused_modules(self) -> list[str]:
        """Return the names of the modules that text never passes through, such as a vision tower."""
        if self.config.is_encoder_decoder or self.decoder_config is self.config:
            return []
        used = {*self.pretrained.get_decoder().modules(), self.pretrained.get_output_embeddings()}
        return [name for name, part in self.pretrained.named_modules() if used.isdisjoint(part.modules())]

    def _capped(self, logits: Tensor) -> Tensor:
        """Apply the soft cap that Gemma has on its logits."""
        cap = getattr(self.decoder_config, "final_logit_softcapping", None)
        return cap * (logits / cap).tanh() if cap else logits


def _plain_linears(module: nn.Module) -> list[nn.Linear]:
    """Return the linear layers that still have torch's own `forward`."""
    return [layer for layer in module.modules() if type(layer) is nn.Linear and "forward" not in vars(layer)]


@contextmanager
def _forwarded_by(forwards: Mapping[nn.Linear, Callable[[Tensor], Tensor]]) -> Iterator[None]:
    for layer, forward in forwards.items():
        vars(layer)["forward"] = forward
    try:
        yield
    finally:
        for layer in forwards:
            vars(layer).pop("forward", None)
