"""The model with a value head, the frozen reference that it is kept close to, and the state that a checkpoint keeps."""

from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.func import functional_call

from eros.data.batches import SourceBatch
from eros.model.folder import VALUE_HEAD_FILE
from eros.model.heads.value import ValueHead
from eros.model.loader import load_weights
from eros.model.lora import has_adapter
from eros.model.manifest import write_record
from eros.model.spancopy import SpanCopyModel
from eros.model.writer import save_model
from eros.training.checkpoints import read_state
from eros.training.ppo.config import PPOConfig
from eros_extraction.errors import ErosError, as_eros_error
from eros_extraction.pretrained import switch_off_dropout
from eros_extraction.versioned import write_versioned

STATE_FILE = "ppo_state.json"
FORMAT_VERSION = 1


class Policy(nn.Module):
    """Scores actions, and estimates the return from the state that each was chosen in."""

    def __init__(self, model: SpanCopyModel, temperature: float, critic: bool = True) -> None:
        super().__init__()
        self.model = model
        self.temperature = temperature
        self.value_head = ValueHead(model.backbone.decoder_config.hidden_size).requires_grad_(critic)
        switch_off_dropout(model)  # Or the ratio would not be 1 on the first pass.

    def forward(self, sources: SourceBatch, actions: Tensor, documents: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the log-probabilities and values [R, T] of `actions` [R, T], which are about those `documents` [R]."""
        scored = self.model(sources, actions, self.temperature, documents)
        return scored.log_probs, self.value_head(scored.hidden)

    def save(self, folder: Path) -> None:
        save_model(self.model, folder)
        weights = {name: tensor.to("cpu", torch.float32) for name, tensor in self.value_head.state_dict().items()}
        write_record(folder, VALUE_HEAD_FILE, save(weights))

    def load(self, folder: Path) -> None:
        advice = "Resume from another checkpoint, or start a new run with this one as model_name_or_path."
        errors = OSError, SafetensorError, RuntimeError
        with as_eros_error(f"{folder}: its value head is missing or damaged", advice, *errors):
            self.value_head.load_state_dict(load_file(folder / VALUE_HEAD_FILE))
        load_weights(self.model, folder)


class Reference:
    """Keeps the starting values of the weights that will be trained. With LoRA, those are the copy head's alone."""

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
        """Score the actions by `model`, with the starting weights in place of its own, and its adapter off."""
        arguments = sources, actions, self.temperature, documents
        with model.backbone.pretrained.disable_adapter() if has_adapter(model) else nullcontext():
            return functional_call(model.eval(), self.weights, arguments).log_probs


@dataclass
class PPOState:
    kl_coef: float
    reference: str
    """The fingerprint of the starting model."""
    documents: int = 0
    """The number of documents that have been rolled out."""

    def restarted(self, args: PPOConfig, checkpoint: Path | None) -> Self:
        """Return the state of a new run from the same model, or that of `checkpoint`."""
        if checkpoint is None:
            return replace(self, kl_coef=args.kl_coef, documents=0)
        stored = read_state(checkpoint, STATE_FILE, FORMAT_VERSION, type(self))
        if stored.reference != self.reference:
            raise ErosError(
                f"{checkpoint}: its run began from another model, which is its KL reference. "
                "Give the model_name_or_path that its run_config.yaml names."
            )
        return stored if args.target_kl else replace(stored, kl_coef=args.kl_coef)

    def save(self, folder: Path) -> None:
        write_versioned(folder / STATE_FILE, FORMAT_VERSION, asdict(self))
