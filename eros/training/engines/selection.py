"""The engine that `accelerate launch` asked for."""

from torch import nn
from transformers import PreTrainedConfig, TrainingArguments

from eros.training.engines.ddp import Engine
from eros.training.launcher import sharding
from eros_extraction.errors import ErosError


def create_engine(model: nn.Module, config: PreTrainedConfig, args: TrainingArguments, precision: str) -> Engine:
    # A layer that one rank drops has no gradient there, and the others would wait for it.
    dropping = [name for name, value in config.to_dict().items() if name.endswith("layerdrop") and value]
    if sharding() and dropping:
        raise ErosError(
            f"the model's {dropping[0]} cannot be used with {sharding()}. Set it to 0, or use multi_gpu.yaml."
        )
    if sharding() == "fsdp":
        from eros.training.engines.fsdp import FSDPEngine

        return FSDPEngine(model, args, precision)
    if sharding() == "deepspeed":
        from eros.training.engines.zero import ZeROEngine

        return ZeROEngine(model, args, precision)
    return Engine(model, args, precision)
