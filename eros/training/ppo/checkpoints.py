"""What a PPO checkpoint holds beside what every checkpoint does."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from eros.data.run_options import run_options
from eros.model.folder import VALUE_HEAD_FILE
from eros.model.manifest import write_record
from eros.training.ppo.config import PPOConfig
from eros_extraction.errors import ErosError, first_line
from eros_extraction.versioned import read_versioned, write_versioned

STATE_FILE = "ppo_state.json"
FORMAT_VERSION = 1


@dataclass
class PPOState:
    kl_coef: float
    reference: str
    """The fingerprint of the starting model."""
    documents: int = 0
    """How many have been rolled out."""


def save_value_head(weights: dict[str, Tensor], folder: Path) -> None:
    on_cpu = {name: tensor.detach().to("cpu", torch.float32, copy=True) for name, tensor in weights.items()}
    write_record(folder, VALUE_HEAD_FILE, save(on_cpu))  # `save_file` ignores the umask.


def load_value_head(head: nn.Module, folder: Path) -> None:
    try:
        head.load_state_dict(load_file(folder / VALUE_HEAD_FILE))
    except (OSError, SafetensorError, RuntimeError) as error:
        raise ErosError(
            f"{folder}: its value head, {VALUE_HEAD_FILE}, is missing or damaged. Resume from another checkpoint, "
            "or start a new run with this one as model_name_or_path."
        ) from error


def save_state(folder: Path, state: PPOState) -> None:
    write_versioned(folder / STATE_FILE, FORMAT_VERSION, asdict(state))


def start_state(args: PPOConfig, reference: str, checkpoint: Path | None) -> PPOState:
    """That of a new run, or of `checkpoint`. A resumed run also keeps the groups that it had."""
    if checkpoint is None:
        return PPOState(args.kl_coef, reference)
    state = _load_state(checkpoint, reference)
    if not args.is_set("num_generations"):
        least = 1 if args.advantage_estimator == "gae" else args.num_generations
        args.num_generations = run_options(checkpoint).get("num_generations") or least
    return state if args.target_kl else replace(state, kl_coef=args.kl_coef)


def _load_state(folder: Path, reference: str) -> PPOState:
    """Raises ErosError if the file is damaged, or its run began from another model than `reference`."""
    try:
        state = PPOState(**read_versioned(folder / STATE_FILE, FORMAT_VERSION))
    except ErosError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ErosError(
            f"{folder}: PPO cannot resume from it ({first_line(error)}). Name a whole PPO checkpoint."
        ) from error
    if state.reference != reference:
        raise ErosError(
            f"{folder}: its run began from another model, which is its KL reference. "
            "Give the model_name_or_path that its run_config.yaml names."
        )
    return state
