"""The parts of a loss that are logged beside it."""

from collections import Counter
from collections.abc import Mapping

import torch
from torch import Tensor

from eros import distributed


class LossTerms:
    """Their sums over this rank's micro-batches. They stay on the device until they are taken."""

    def __init__(self) -> None:
        self.sums: Counter[str] = Counter()

    def add(self, terms: Mapping[str, Tensor]) -> None:
        if torch.is_grad_enabled():  # Validation computes the loss too.
            self.sums.update({name: term.detach().float() for name, term in terms.items()})

    def take(self, steps: int = 1) -> dict[str, float]:
        """The means over the ranks and over `steps`. Every rank must call it."""
        numbers = torch.stack(list(map(torch.as_tensor, self.sums.values()))).tolist() if self.sums else []
        shares = distributed.gather_object(dict(zip(self.sums, numbers, strict=True)))
        self.sums.clear()
        return {name: sum(share[name] for share in shares) / len(shares) / steps for name in shares[0]}
