"""The optimizer, with a learning rate of their own for the heads, which start from nothing."""

from collections import defaultdict

from torch import nn
from torch.optim import Optimizer
from transformers import Trainer

from eros.extraction.errors import ErosError, first_line
from eros.training.config import RunConfig


def build_optimizer(model: nn.Module, args: RunConfig) -> Optimizer:
    """The backbone's groups come first, so the learning rate that is logged is theirs."""
    groups = defaultdict(list)
    for name, weights in model.named_parameters():
        if weights.requires_grad:
            groups["backbone." not in name, weights.ndim > 1].append(weights)
    settings = [
        {
            "params": groups[is_head, decays],
            "lr": args.head_learning_rate if is_head else args.learning_rate,
            "weight_decay": args.weight_decay if decays else 0.0,
        }
        for is_head, decays in sorted(groups)
    ]
    try:
        kind, options = Trainer.get_optimizer_cls_and_kwargs(args)
        return kind(settings, **options)
    except (ImportError, TypeError, ValueError) as error:
        raise ErosError(f"optim {args.optim.value} cannot be used ({first_line(error)}). Leave it out.") from error
