"""The model with a value head, and the frozen reference that it is kept close to."""

import hashlib
from contextlib import nullcontext
from copy import deepcopy

import torch
from torch import Tensor, nn

from eros.data.batches import SourceBatch
from eros.model.heads.value import ValueHead
from eros.model.lora import has_adapter
from eros.model.spancopy import SpanCopyModel


class Policy(nn.Module):
    """Scores actions, and estimates the return from the state that each was chosen in."""

    def __init__(self, model: SpanCopyModel, temperature: float, critic: bool = True) -> None:
        super().__init__()
        self.model, self.temperature = model, temperature
        self.value_head = ValueHead(model.backbone.decoder_config.hidden_size).requires_grad_(critic)
        switch_off_dropout(model)

    def forward(self, sources: SourceBatch, actions: Tensor, documents: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The log-probabilities and values [R, T] of `actions` [R, T], which are about those `documents` [R]."""
        scored = self.model(sources, actions, self.temperature, documents)
        return scored.log_probs, self.value_head(scored.hidden)


class ReferenceModel:
    """The model as it is now. Only what will be trained is copied: with LoRA, the copy head alone."""

    def __init__(self, model: SpanCopyModel, temperature: float) -> None:
        shared = [model.vocabulary, model.backbone.state_cache, *(p for p in model.parameters() if not p.requires_grad)]
        shared += [model.backbone] if has_adapter(model) else []
        self.model, self.temperature = deepcopy(model, {id(part): part for part in shared}), temperature
        self.fingerprint = weights_fingerprint(model)

    def release(self) -> None:
        """For a trainer that keeps a reference of its own."""
        vars(self).pop("model", None)

    @torch.no_grad()
    def log_probs(self, sources: SourceBatch, actions: Tensor, documents: Tensor | None = None) -> Tensor:
        self.model.eval()
        with self.model.backbone.pretrained.disable_adapter() if has_adapter(self.model) else nullcontext():
            return self.model(sources, actions, self.temperature, documents).log_probs


def switch_off_dropout(model: nn.Module) -> None:
    """With dropout the ratio is not 1 on the first pass. BART keeps its rates as plain numbers, not modules."""
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0.0
        for name, value in vars(module).items():
            if name.endswith(("dropout", "layerdrop")) and isinstance(value, float):
                setattr(module, name, 0.0)


def weights_fingerprint(model: SpanCopyModel) -> str:
    """Tells one starting model from another, by a sample of each weight that is not the new adapter's."""
    samples = [
        weights.detach().flatten()[:: max(1, weights.numel() // 64)].float().cpu().numpy()
        for name, weights in model.named_parameters()
        if "lora_" not in name
    ]
    # Merging an adapter rounds differently from machine to machine, which the signs alone survive.
    return hashlib.sha256(b"".join(sorted((sample > 0).tobytes() for sample in samples))).hexdigest()[:16]
