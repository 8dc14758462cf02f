"""Runs the encoder, and caches the states of a frozen encoder."""

from collections import OrderedDict
from itertools import accumulate
from time import monotonic
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from eros.data.batches import PAD, moved
from eros.model.backbones.segments import PACKED_FAMILIES, Segments, packs, takes_boolean_mask
from eros.terminal import log

_TOKENS_PACKED = 2048
"""Beyond this many tokens, matmuls get no faster, and the states no longer fit a CPU's cache."""


def encode_rows(encoder: Any, rows: list[Tensor]) -> list[Tensor]:
    """Return the states [S, D] for each row of token ids [S]. A CPU skips the padding, and a GPU takes one batch."""
    if not rows[0].is_cpu:
        return encode_together(encoder, rows)
    if encoder.config.model_type not in PACKED_FAMILIES:
        return [states for row in rows for states in encode_together(encoder, [row])]
    # The rows share one look-up, since each look-up's gradient is as large as the table. PEGASUS scales afterwards.
    embedded = encoder.embed_tokens(torch.cat(rows)) * getattr(encoder, "embed_scale", 1.0)
    waiting = list(embedded.split(list(map(len, rows))))
    states = []
    while waiting:
        fitting = sum(total <= _TOKENS_PACKED for total in accumulate(map(len, waiting))) if packs(encoder) else 1
        group = waiting[: max(1, fitting)]
        waiting = waiting[len(group) :]
        lengths = list(map(len, group))
        options = {"segments": Segments(lengths, list(range(len(group))), lengths)} if len(group) > 1 else {}
        found = encoder(inputs_embeds=pad_sequence(group, batch_first=True), **options).last_hidden_state
        states += found.squeeze(0).split(lengths)
    return states


def encode_together(encoder: Any, rows: list[Tensor]) -> list[Tensor]:
    """Return the states [S, D] for each row of token ids [S], computed in one padded batch."""
    ids = pad_sequence(rows, batch_first=True, padding_value=PAD)
    mask = (ids != PAD)[:, None, None] if takes_boolean_mask(encoder) else (ids != PAD).long()
    options = {"attention_mask": mask, **global_attention(encoder.config, ids)}
    states = encoder(input_ids=ids.clamp(min=0), **options).last_hidden_state
    return [row_states[: len(row)] for row_states, row in zip(states, rows, strict=True)]


def global_attention(config: Any, ids: Tensor) -> dict[str, Tensor]:
    """Return LED's extra input, which gives the first token global attention (Beltagy et al., 2020)."""
    if config.model_type != "led":
        return {}
    return {"global_attention_mask": (torch.arange(ids.shape[1], device=ids.device) == 0).long().expand_as(ids)}


class StateCache:
    """Keeps a frozen encoder's states for each window in host memory, and evicts the least recently used."""

    def __init__(self, gigabytes: float) -> None:
        self.room = gigabytes * 2**30
        self.states: OrderedDict[bytes, Tensor] = OrderedDict()
        self.overflowed = False
        self.seconds = 0.0
        """The time spent encoding so far, from which a dry run forecasts the first epoch."""

    @torch.no_grad()
    def encode_rows(self, encoder: nn.Module, rows: list[Tensor]) -> list[Tensor]:
        keys = [row.numpy().tobytes() for row in torch.cat(rows).cpu().split(list(map(len, rows)))]
        missing = {key: row for key, row in zip(keys, rows, strict=True) if key not in self.states}
        if missing:
            began = monotonic()
            encoder.eval()  # Cached states must not keep one draw of dropout for the whole run.
            # A CPU encodes each row alone: rounding depends on a row's neighbors, and a resumed run has others.
            batches = [[row] for row in missing.values()] if rows[0].is_cpu else [list(missing.values())]
            encoded = (states for batch in batches for states in encode_rows(encoder, batch))
            for key, states in zip(missing, encoded, strict=True):
                self.states[key] = states.to("cpu", copy=True)
                self.room -= states.nbytes
            self.seconds += monotonic() - began
        for key in keys:
            self.states.move_to_end(key)
        found = [moved(self.states[key], rows[0].device) for key in keys]
        self._make_room(keep=len(keys))
        return found

    def clear(self) -> None:
        self.room += sum(states.nbytes for states in self.states.values())
        self.states.clear()

    def _make_room(self, keep: int) -> None:
        while self.room < 0 and len(self.states) > keep:
            self.room += self.states.popitem(last=False)[1].nbytes
            if not self.overflowed:
                log.warning("the encoder's states no longer fit encoder_cache_gb, so some are computed again.")
                self.overflowed = True
