"""Keeps the model between its start and its trained weights, as WiSE-FT does (Wortsman et al., 2022).

On a small table, the full adapter writes the references' commonest phrases whether or not they fit the document.
"""

from contextlib import ExitStack
from typing import Any

from peft.helpers import rescale_adapter_scale
from transformers import TrainerCallback

from eros.model.lora import has_adapter
from eros.model.spancopy import SpanCopyModel
from eros_extraction.errors import ErosError


class FullAdapterInSteps(TrainerCallback):
    """Gives an adapter of `weight` times its scale the full scale during each step, and only then."""

    def __init__(self, model: SpanCopyModel, weight: float) -> None:
        if not has_adapter(model):
            raise ErosError("adapter_weight has no effect without use_peft. Add that, or leave it out.")
        self.model = model
        self.weight = weight
        self.scaled = ExitStack()

    def on_step_begin(self, *event: Any, **kwargs: Any) -> None:
        self.scaled.enter_context(rescale_adapter_scale(self.model, 1 / self.weight))

    def on_step_end(self, *event: Any, **kwargs: Any) -> None:
        self.scaled.close()

    on_train_end = on_step_end
