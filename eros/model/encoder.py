"""Runs the encoder, and remembers a frozen one's states."""

from collections import OrderedDict

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from eros.data.batches import PAD
from eros.terminal import log


def encode_rows(encoder: nn.Module, rows: list[Tensor]) -> list[Tensor]:
    """From token ids [S] to states [S, D], for each row."""
    # A CPU is as fast on one row as on many, so it is spared the padding. A GPU needs the batch.
    if rows[0].is_cpu:
        return [encoder(input_ids=row[None]).last_hidden_state[0] for row in rows]
    return encode_together(encoder, rows)


def encode_together(encoder: nn.Module, rows: list[Tensor]) -> list[Tensor]:
    """As `encode_rows`, in one padded batch."""
    ids = pad_sequence(rows, batch_first=True, padding_value=PAD)
    states = encoder(input_ids=ids.clamp(min=0), attention_mask=ids != PAD).last_hidden_state
    return [row_states[: len(row)] for row_states, row in zip(states, rows, strict=True)]


class StateCache:
    """A frozen encoder's states by window, in host memory. When it is full, the longest unused go."""

    def __init__(self, gigabytes: float) -> None:
        self.room = gigabytes * 2**30
        self.states: OrderedDict[bytes, Tensor] = OrderedDict()
        self.overflowed = False

    @torch.no_grad()
    def encode_rows(self, encoder: nn.Module, rows: list[Tensor]) -> list[Tensor]:
        keys = [row.cpu().numpy().tobytes() for row in rows]
        missing = {key: row for key, row in zip(keys, rows, strict=True) if key not in self.states}
        if missing:
            encoder.eval()  # States that are kept must not carry one draw of dropout.
            for key, states in zip(missing, encode_rows(encoder, list(missing.values())), strict=True):
                self.states[key] = states.to("cpu", copy=True)
                self.room -= states.nbytes
        for key in keys:
            self.states.move_to_end(key)
        found = [self.states[key].to(rows[0].device) for key in keys]
        self._make_room(keep=len(keys))
        return found

    def _make_room(self, keep: int) -> None:
        while self.room < 0 and len(self.states) > keep:
            self.room += self.states.popitem(last=False)[1].nbytes
            if not self.overflowed:
                log.warning("the encoder's states no longer fit encoder_cache_gb, so some are computed again.")
                self.overflowed = True
