"""The model with a value head, and the frozen reference that it is kept close to."""

from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.func import functional_call

from eros.data.batches import SourceBatch
from eros.model.heads.value import ValueHead
from eros.model.lora import has_adapter
from eros.model.spancopy import SpanCopyModel
from eros_extraction.pretrained import switch_off_dropout


class Policy(nn.Module):
    """Scores actions, and estimates the return from the state that each was chosen in."""

    def __init__(self, model: SpanCopyModel, temperature: float, critic: bool = True) -> None:
        super().__init__()
        self.model = model
        self.temperature = temperature
        self.value_head = ValueHead(model.backbone.decoder_config.hidden_size).requires_grad_(critic)
        switch_off_dropout(model)  # Or the ratio would not be 1 on the first pass.

    def forward(self, sources: SourceBatch, actions: Tensor, documents: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The log-probabilities and values [R, T] of `actions` [R, T], which are about those `documents` [R]."""
        scored = self.model(sources, actions, self.temperature, documents)
        return scored.log_probs, self.value_head(scored.hidden)


class Reference:
    """The weights that will be trained, as they are now. With LoRA, that is the copy head alone."""

    def __init__(self, model: SpanCopyModel, temperature: float, device: torch.device) -> None:
        self.temperature = temperature
        self.weights = {
            name: weights.detach().to(device, copy=True)
            for name, weights in model.named_parameters()
            if weights.requires_grad and "lora_" not in name
        }

    @torch.no_grad()
    def log_probs(
        self, model: SpanCopyModel, sources: SourceBatch, actions: Tensor, documents: Tensor | None = None
    ) -> Tensor:
        """By `model`, with these weights in the place of its own, and its adapter off."""
        with model.backbone.pretrained.disable_adapter() if has_adapter(model) else nullcontext():
            return functional_call(
                model.eval(), self.weights, (sources, actions, self.temperature, documents)
            ).log_probs
