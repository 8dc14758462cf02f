"""Rows start from the same frozen encoder, so each document is encoded once for the whole table."""

import hashlib
import os
import time
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from eros.model.backbones.encoder import StateCache


class StatesOnDisk(StateCache):
    def __init__(self, folder: Path, gigabytes: float = 4.0) -> None:
        super().__init__(gigabytes)
        self.folder = folder
        self.cpu_seconds = 0.0
        folder.mkdir(exist_ok=True)

    def encode_anew(self, encoder: nn.Module, rows: list[Tensor]) -> list[Tensor]:
        began = time.process_time()
        found = []
        weights = [part.flatten()[:16].float().tolist() for part in encoder.parameters()]
        precision = next(encoder.parameters()).dtype, torch.is_autocast_enabled(rows[0].device.type)
        for row in rows:
            path = self.folder / hashlib.sha256(repr((weights, precision, row.tolist())).encode()).hexdigest()
            if not path.exists():
                scratch = path.with_suffix(f".{os.getpid()}")
                save_file({"states": super().encode_anew(encoder, [row])[0].contiguous()}, scratch)
                scratch.rename(path)
            found.append(load_file(path)["states"])
        self.cpu_seconds += time.process_time() - began
        return found
