"""What `accelerate launch` asked for, and whether it can be done."""

import os
from importlib.util import find_spec

from eros import distributed
from eros_extraction.errors import ErosError

_SHARDING = {"ACCELERATE_USE_FSDP": "fsdp", "ACCELERATE_USE_DEEPSPEED": "deepspeed"}
_TAKEN_OVER = "EROS_SHARDING"
# The launcher's variable, its option, and the values that the engines honor.
_SETTINGS: dict[str, list[tuple[str, str, tuple[str, ...]]]] = {
    "fsdp": [
        ("FSDP_VERSION", "fsdp_version", ("2",)),
        ("FSDP_AUTO_WRAP_POLICY", "fsdp_auto_wrap_policy", ("no_wrap",)),
        ("FSDP_OFFLOAD_PARAMS", "fsdp_offload_params", ("false",)),
        ("FSDP_ACTIVATION_CHECKPOINTING", "fsdp_activation_checkpointing", ("false",)),
    ],
    "deepspeed": [
        ("ACCELERATE_DEEPSPEED_ZERO_STAGE", "zero_stage", ("2",)),
        ("ACCELERATE_DEEPSPEED_OFFLOAD_OPTIMIZER_DEVICE", "offload_optimizer_device", ("none",)),
        ("ACCELERATE_DEEPSPEED_OFFLOAD_PARAM_DEVICE", "offload_param_device", ("none",)),
        ("ACCELERATE_DEEPSPEED_CONFIG_FILE", "deepspeed_config_file", ("none",)),
        ("ACCELERATE_GRADIENT_ACCUMULATION_STEPS", "gradient_accumulation_steps", ("1", "auto")),
        ("ACCELERATE_GRADIENT_CLIPPING", "gradient_clipping", ("none", "auto")),
    ],
}
_SHARDABLE_OPTIMIZERS = ("adamw_torch", "adamw_torch_fused", "sgd")


def take_over() -> None:
    """Call it before Accelerate starts. Our engines do the sharding, so it must see plain processes."""
    for variable, kind in _SHARDING.items():
        if os.environ.pop(variable, "").lower() == "true":
            os.environ[_TAKEN_OVER] = kind
    distributed.fall_back_to_cpus()


def sharding() -> str:
    """`fsdp`, `deepspeed`, or nothing."""
    return os.environ.get(_TAKEN_OVER, "")


def check_launch(optim: str, precision: str) -> None:
    """Raises ErosError for what cannot work."""
    if precision not in ("no", "bf16", "fp16"):
        raise ErosError(f"mixed_precision is {precision}. Set it to no, bf16 or fp16.")
    if os.environ.get("ACCELERATE_USE_PARALLELISM_CONFIG") or os.environ.get("ACCELERATE_USE_MEGATRON_LM"):
        raise ErosError("eros does not split a model's layers or sequences. Use a file of accelerate_configs/.")
    if not (kind := sharding()):
        return
    example = f"accelerate_configs/{'fsdp' if kind == 'fsdp' else 'deepspeed_zero2'}.yaml"
    for variable, option, honored in _SETTINGS[kind]:
        if (value := os.environ.get(variable, honored[0])).lower() not in honored:
            raise ErosError(
                f"{option} is {value} in the launcher's config, which eros does not offer. Start from {example}."
            )
    if not distributed.launched():
        raise ErosError(f"{kind} needs a launcher. Run `accelerate launch --config_file {example}`.")
    if optim not in _SHARDABLE_OPTIMIZERS:
        raise ErosError(f"optim {optim} cannot be sharded. Use one of {', '.join(_SHARDABLE_OPTIMIZERS)}.")
    if kind == "deepspeed" and not find_spec("deepspeed"):
        raise ErosError("DeepSpeed is not installed. Run `pip install deepspeed`, or use fsdp.yaml.")
    if kind == "deepspeed" and precision == "fp16":
        raise ErosError("under DeepSpeed, fp16 would need the copy head in fp16 too. Use bf16, or fsdp.yaml.")
