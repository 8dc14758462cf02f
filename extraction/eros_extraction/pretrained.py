"""Finds pretrained weights by folder or Hub name, loads them, and chooses their device and precision."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download, is_offline_mode, snapshot_download, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError, HFValidationError
from transformers import PreTrainedModel, logging

from eros_extraction.errors import ErosError, as_eros_error, first_line


def means_a_folder(name: str) -> bool:
    """Return whether `name` must be a local path. `runs/sft` is a valid Hub name too, which a stranger could own."""
    return name.startswith(("runs/", ".", "/", "~"))


def folder_for(name: str, marker: str, revision: str | None = None) -> Path:
    """Return `name` as a path. If it is a Hub repository that holds the file `marker`, download it and return that."""
    folder = Path(name).expanduser()
    if folder.exists() or means_a_folder(name):
        if revision:
            raise ErosError(f"{name} is a folder, which has no revision {revision!r}. Leave the revision out.")
        return folder
    try:
        # The marker's folder is named for its commit, so that all the files can come from that one commit.
        commit = Path(hf_hub_download(name, marker, revision=revision)).parent.name
    except HFValidationError:
        return folder
    except (EntryNotFoundError, HfHubHTTPError) as error:
        if _is_absent(error, name, marker, revision):
            return folder
        raise ErosError(
            f"{name}: the Hub did not say whether it has {marker} ({first_line(error.__cause__ or error)}), without "
            "which it would be another model. Try again, or set HF_HUB_OFFLINE=1 to use what is downloaded."
        ) from error
    with as_eros_error(f"{name}: cannot download it from the Hub", "Try again.", OSError):
        return Path(snapshot_download(name, revision=commit, ignore_patterns="checkpoint-*"))


def _is_absent(error: Exception, name: str, file: str, revision: str | None) -> bool:
    """Return whether the file is known to be missing. A forbidden repository counts too, and fails later on loading."""
    answer = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
    refused = getattr(answer, "status_code", None) in (401, 403, 404)
    return refused or is_offline_mode() or try_to_load_from_cache(name, file, revision=revision) is not None


def refuse_missing_weights(loading_info: Mapping[str, Any], unless: str) -> None:
    """Raise ValueError for a missing weight without `unless` in its name, since transformers would make it random."""
    if missing := sorted(key for key in loading_info["missing_keys"] if unless not in key):
        raise ValueError(f"{len(missing)} weights are missing, such as {missing[0]}")


def load_pretrained(auto_class: Any, name: str, **options: Any) -> tuple[PreTrainedModel, Mapping[str, Any]]:
    """Return the model and its loading info. Hub kernels stay off, or on CUDA transformers would download code."""
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()  # Otherwise transformers lists the unused pretraining head's weights.
    hook = logging.set_tqdm_hook(lambda bar, arguments, settings: bar(*arguments, **settings | {"disable": True}))
    try:
        return auto_class.from_pretrained(name, use_kernels=False, output_loading_info=True, **options)
    finally:
        logging.set_verbosity(verbosity)
        logging.set_tqdm_hook(hook)


def set_kernels(module: Any, enabled: bool) -> None:
    """Switch Hub kernels on or off for each transformers model within `module`, which must be on its device already."""
    if not isinstance(module, PreTrainedModel):
        for child in module.children():
            set_kernels(child, enabled)
    elif module.use_kernels != enabled:
        with as_eros_error("use_kernels: cannot load them", "Leave it out.", OSError, ValueError):
            module.use_kernels = enabled


def pretrained_in(module: torch.nn.Module) -> Any:
    """Return the outermost transformers model within `module`."""
    return next(part for part in module.modules() if isinstance(part, PreTrainedModel))


def switch_off_dropout(model: torch.nn.Module) -> None:
    """Set every dropout rate to 0, including those that BART keeps as plain numbers and not as modules."""
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
        for name, value in vars(module).items():
            if name.endswith(("dropout", "layerdrop")) and isinstance(value, float):
                setattr(module, name, 0.0)


def choose_device(name: str | None) -> torch.device:
    if name is None:
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    errors = RuntimeError, AssertionError, ImportError
    with as_eros_error(f"device {name!r} cannot be used", "Try cpu, or leave it out.", *errors):
        return torch.zeros(1, device=name).device


def fastest_dtype(device: torch.device) -> torch.dtype:
    """Return bf16 where the hardware has it, and otherwise fp32."""
    cpu = torch.cpu.get_capabilities()
    native = (
        torch.cuda.is_bf16_supported(including_emulation=False)
        if device.type == "cuda"
        else device.type == "cpu" and (cpu.get("avx512_bf16") or cpu.get("amx_bf16"))
    )
    return torch.bfloat16 if native else torch.float32
