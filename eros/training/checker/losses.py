"""A checker's loss, on the logits of "supported". A summary is as true as its weakest claim."""

from torch import Tensor
from torch.nn.functional import softplus


def label_loss(true: Tensor, false: Tensor) -> Tensor:
    """Cross-entropy for each of a true summary's claims, on average, and for the weakest of a false one's."""
    return softplus(-true).sum() / max(1, len(true)) + (softplus(false.min()) if len(false) else 0)


def pair_loss(true: Tensor, false: Tensor) -> Tensor:
    """Bradley-Terry: −log σ(the true summary's weakest claim − the false one's). 0 unless there are both."""
    return softplus(false.min() - true.min()) if len(true) and len(false) else true.new_zeros(())
