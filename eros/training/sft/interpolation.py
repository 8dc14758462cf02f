"""Keeps the model between its start and its trained weights, as WiSE-FT does (Wortsman et al., 2022).

On a small table, the full adapter writes the references' commonest phrases whether or not they fit the document.
"""

from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from peft import LoraConfig
from peft.helpers import rescale_adapter_scale
from transformers import TrainerCallback

from eros.model.spancopy import SpanCopyModel
from eros_extraction.errors import ErosError


def scaled_down(adapter: LoraConfig | None, weight: float) -> LoraConfig:
    """Return the adapter as it is validated and saved, at `weight` times its scale."""
    if adapter is None:
        raise ErosError("adapter_weight has no effect without use_peft. Add that, or leave it out.")
    alphas = {name: alpha * weight for name, alpha in adapter.alpha_pattern.items()}
    return replace(adapter, lora_alpha=adapter.lora_alpha * weight, alpha_pattern=alphas)


class FullAdapterInSteps(TrainerCallback):
    """Gives an adapter that is `scaled_down` its full scale during each step, and only then."""

    def __init__(self, model: SpanCopyModel, weight: float) -> None:
        self.model = model
        self.weight = weight
        self.scaled = ExitStack()

    def on_step_begin(self, *event: Any, **kwargs: Any) -> None:
        self.scaled.enter_context(rescale_adapter_scale(self.model, 1 / self.weight))

    def on_step_end(self, *event: Any, **kwargs: Any) -> None:
        self.scaled.close()

    on_train_end = on_step_end
