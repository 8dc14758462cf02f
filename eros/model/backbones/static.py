"""Gives a decoder's inputs a few fixed shapes and fixed addresses, as a CUDA graph needs."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import Cache, EncoderDecoderCache, StaticLayer

from eros.data.batches import PAD
from eros.model.backbones.attention import keys_and_values
from eros.model.backbones.base import Backbone
from eros.model.backbones.segments import takes_boolean_mask
from eros.model.memory import Memory
from eros_extraction.errors import ErosError

_FEWEST_TOKENS = 256
_FEWEST_ENTITIES = 64
_SHORTEST_NAMES = 32
_BY_ENTITY = ("present", "entity_keys", "entity_inputs", "spellings", "relevance")


class StaticInputs:
    """Pads sources and entities to a power of two, so that all buffers together are under twice the largest."""

    def __init__(self, backbone: Backbone) -> None:
        if not takes_boolean_mask(backbone.pretrained):
            raise ErosError("cache_implementation static is for BART, T5 and PEGASUS. Leave it out.")
        self.backbone = backbone
        self.shapes = set[tuple[torch.Size, ...]]()
        """The set has the input shapes seen so far. Each shape costs a compilation."""
        self._buffers = dict[Any, Tensor]()
        self._caches = dict[Any, Cache]()

    def attend(self, memory: Memory, group: int, length: int) -> tuple[Memory, Cache]:
        """Return the memory and the cache for `group` summaries of each source, each of up to `length` tokens."""
        states, mask = (_widened(part, _FEWEST_TOKENS) for part in (memory.last_hidden_state, memory.mask))
        fields = {"last_hidden_state": states, "mask": mask}
        for name in _BY_ENTITY:
            if name in memory:
                fields[name] = _widened(memory[name], _FEWEST_ENTITIES).repeat_interleave(group, 0)
        if "spellings" in fields:
            fields["spellings"] = _widened(fields["spellings"], _SHORTEST_NAMES, dim=3, value=PAD)
        cross = keys_and_values(self.backbone.pretrained.get_decoder(), states)
        for at, layer in enumerate(cross.layers):
            layer.keys = self._held(f"keys {at}", layer.keys)
            layer.values = self._held(f"values {at}", layer.values)
        new = Cache(layers=[StaticLayer(length) for _ in cross.layers])
        self_attention = self._caches.setdefault((len(states) * group, length), new)
        self_attention.reset()
        held = {name: self._held(name, part) for name, part in fields.items()}
        self.shapes.add(tuple(part.shape for part in held.values()))
        return Memory(**held), EncoderDecoderCache(self_attention, cross)

    def _held(self, name: str, tensor: Tensor) -> Tensor:
        """Copy `tensor` into the buffer that is kept for its name and shape, and return the buffer."""
        if (key := (name, tensor.shape, tensor.dtype)) not in self._buffers:
            # A graph takes a parameter's address as fixed, and would copy any other tensor at every step.
            self._buffers[key] = torch.nn.Parameter(tensor.new_empty(tensor.shape), requires_grad=False)
        return self._buffers[key].copy_(tensor)


def _widened(tensor: Tensor, least: int, dim: int = 1, value: int = 0) -> Tensor:
    """Pad a dimension to a power of two, and to `least` or more."""
    width = max(least, 1 << (tensor.shape[dim] - 1).bit_length())
    return pad(tensor, (0, 0) * (tensor.dim() - dim - 1) + (0, width - tensor.shape[dim]), value=value)
