"""PPO's value head."""

import torch
from torch import Tensor, nn

from eros.model.heads.copy import Float32Linear, normalized


class ValueHead(Float32Linear):
    """Maps decoder states [..., D] to values [...], in fp32. The values start at zero."""

    def __init__(self, width: int) -> None:
        super().__init__(width, 1)
        nn.init.zeros_(self.weight)
        nn.init.zeros_(self.bias)

    def forward(self, hidden: Tensor) -> Tensor:
        with torch.autocast(hidden.device.type, enabled=False):
            return super().forward(normalized(hidden)).squeeze(-1)
