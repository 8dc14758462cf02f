"""Puts LoRA on the backbone. The copy head stays outside peft, and all its weights are trained and saved."""

import warnings
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import torch
from peft import (
    LoraConfig,
    PeftModel,
    get_base_model_state_dict,
    get_peft_model,
    get_peft_model_state_dict,
    load_peft_weights,
    set_peft_model_state_dict,
)
from peft.tuners.lora import Linear as LoraLinear
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from eros.model.folder import UNMERGED_FILE
from eros.model.spancopy import SpanCopyModel
from eros_extraction.errors import ErosError, as_eros_error

_EMBEDDINGS = {"lm_head", "shared", "embed_tokens"}


def has_adapter(model: SpanCopyModel) -> bool:
    return isinstance(model.backbone.pretrained, PeftModel)


def merge_adapter(model: SpanCopyModel) -> None:
    """Fold the adapter, if there is one, into the backbone's weights."""
    if has_adapter(model):
        _record_merge(model)
        model.backbone.pretrained = _merged(model.backbone.pretrained).requires_grad_(True)


@torch.no_grad()
def _record_merge(model: SpanCopyModel) -> None:
    """Stack the adapter on `model.merged`, where a layer's weights are diag(D) (the origin's + B A). DoRA sets D."""
    layers = _lora_layers(adapted := model.backbone.pretrained)
    saved = get_peft_model_state_dict(adapted, save_embedding_layers=False)
    if len(saved) != sum(2 + layer.use_dora["default"] for layer in layers.values()):  # It changes other weights too.
        model.settings = replace(model.settings, origin=None)
    for name, layer in layers.items():
        a, b = (part["default"].weight.float().cpu() for part in (layer.lora_A, layer.lora_B))
        b = b * layer.scaling["default"] / model.merged.get(f"{name}.D", torch.ones(1))[:, None]
        model.merged[f"{name}.A"] = torch.cat([model.merged.get(f"{name}.A", a[:0]), a])
        model.merged[f"{name}.B"] = torch.cat([model.merged.get(f"{name}.B", b[:, :0]), b], dim=1)
        if layer.use_dora["default"]:
            scale = layer.lora_magnitude_vector["default"].weight / _row_norms(layer)
            model.merged[f"{name}.D"] = model.merged.get(f"{name}.D", 1) * scale.cpu()


@torch.no_grad()
def unmerge(model: SpanCopyModel, origin: SpanCopyModel, revision: str | None) -> None:
    """Move `model.merged` into one adapter on `origin`, as the new backbone. Raise ValueError if that differs."""
    ranks = {key.removesuffix(".A"): len(a) for key, a in model.merged.items() if key.endswith(".A")}
    config = LoraConfig(r=max(ranks.values()), lora_alpha=max(ranks.values()), target_modules=list(ranks))
    has_dora = any(key.endswith(".D") for key in model.merged)
    add_adapter(origin, replace(config, revision=revision, use_dora=has_dora), decoder_only=False)
    for name, layer in _lora_layers(adapted := origin.backbone.pretrained).items():
        layer.lora_A["default"].weight.zero_()[: ranks[name]] = model.merged.pop(f"{name}.A")
        layer.lora_B["default"].weight.zero_()[:, : ranks[name]] = model.merged.pop(f"{name}.B")
        if layer.use_dora["default"]:
            layer.lora_magnitude_vector["default"].weight.copy_(model.merged.pop(f"{name}.D", 1) * _row_norms(layer))
    found = _merged(deepcopy(adapted)).state_dict()
    for name, weights in model.backbone.pretrained.named_parameters():
        if (found[name] - weights).norm() > 0.005 * weights.norm():  # Rounding to bf16 explains no more than this.
            raise ValueError(f"{name} differs")
    adapted.get_base_model().generation_config = model.generation_config
    model.backbone.pretrained = adapted


def _lora_layers(adapted: PeftModel) -> dict[str, LoraLinear]:
    return {name: layer for name, layer in adapted.get_base_model().named_modules() if isinstance(layer, LoraLinear)}


def _row_norms(layer: LoraLinear) -> Tensor:
    return (layer.weight.float() + layer.get_delta_weight("default")).norm(dim=0 if layer.fan_in_fan_out else 1)


def _merged(adapted: PeftModel) -> nn.Module:
    """Merge an adapter, and ignore peft's notice of an output layer with weights of its own, as Flan-T5 has."""
    was_tied = getattr(adapted.config, "tie_word_embeddings", False)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Input and output embeddings are no longer tied")
        merged = adapted.merge_and_unload()
    if was_tied and merged.config.is_encoder_decoder:
        # peft has cleared the flag, which also ties the encoder's embeddings to the decoder's. Those are saved once.
        merged.config.tie_word_embeddings = True
    return merged


def saved_vocab_size(folder: Path) -> int | None:
    """Return the number of embeddings in a peft folder, or None. peft saves them if they were resized for training."""
    for name, weights in load_peft_weights(str(folder), device="cpu").items():
        if _EMBEDDINGS.intersection(name.split(".")) and name.endswith(".weight") and "lora_" not in name:
            return len(weights)
    return None


def add_adapter(model: SpanCopyModel, config: LoraConfig, decoder_only: bool) -> None:
    """Add a new adapter. With the adapter switched off, the model is exactly as it was given."""
    config = deepcopy(config)
    if not isinstance(config, LoraConfig) or config.bias != "none" or config.modules_to_save:
        raise ErosError("peft_config: pass a LoraConfig without bias or modules_to_save. Heads are always trained.")
    if config.init_lora_weights not in (True, "gaussian"):
        raise ErosError("peft_config: this init_lora_weights changes the starting model. Use True or 'gaussian'.")
    config.task_type = "CAUSAL_LM" if model.backbone.is_chat else "SEQ_2_SEQ_LM"
    if decoder_only:
        if config.exclude_modules:
            raise ErosError("peft_config: freeze_encoder sets exclude_modules itself. Narrow target_modules instead.")
        config.exclude_modules = r"(.*\.)?encoder\..*"
    elif not config.exclude_modules:
        config.exclude_modules = model.backbone.unused_modules() or None
    model.backbone.pretrained = with_adapter(model.backbone.pretrained, config)


def with_adapter(backbone: nn.Module, config: LoraConfig) -> PeftModel:
    """Return `backbone` with LoRA on the layers that `config` names, or else on every linear layer."""
    config.target_modules = config.target_modules or "all-linear"
    _check_targets(backbone, config)
    advice = "Leave it out to adapt every linear layer."
    with as_eros_error("lora_target_modules: peft refuses them", advice, ValueError), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*tie_word_embeddings")  # LoRA on tied embeddings is refused below.
        adapted = get_peft_model(backbone, config)
    if tied := {name.rpartition(".")[2] for name in adapted.targeted_module_names} & _EMBEDDINGS:
        raise ErosError(
            f"lora_target_modules: {', '.join(sorted(tied))} holds the tied embeddings, and LoRA there corrupts "
            "the merged model. Name attention or feed-forward layers only."
        )
    return adapted


def _check_targets(backbone: nn.Module, config: LoraConfig) -> None:
    """Refuse a misspelled layer, which peft would skip in silence as long as another name matches."""
    if isinstance(config.target_modules, str):
        return
    modules = dict(backbone.named_modules())
    for target in config.target_modules:
        if not any(f".{name}".endswith(f".{target}") for name in modules):
            linear = {name.rpartition(".")[2] for name, module in modules.items() if isinstance(module, nn.Linear)}
            raise ErosError(
                f"lora_target_modules: the model has no {target!r}. "
                f"Choose from {', '.join(sorted(linear - _EMBEDDINGS))}."
            )


def merged_for_saving(backbone: nn.Module, folder: Path) -> nn.Module:
    """Return a copy with any adapter merged, and write the adapter to `folder` for a run to resume from."""
    if not isinstance(backbone, PeftModel):
        return backbone
    save_file(get_peft_model_state_dict(backbone, save_embedding_layers=False), folder / UNMERGED_FILE)
    return _merged(deepcopy(backbone))


def restore_merged(backbone: nn.Module, stored: nn.Module, folder: Path) -> None:
    """Undo `merged_for_saving`. `stored` is the model that was loaded from `folder`."""
    advice = "Give the options of its run_config.yaml."
    with as_eros_error(f"{folder}: it does not fit this run", advice, OSError, RuntimeError, SafetensorError):
        if not isinstance(backbone, PeftModel):
            backbone.load_state_dict(stored.state_dict())
            return
        set_peft_model_state_dict(backbone, load_file(folder / UNMERGED_FILE))
        # The starting model may have changed since, as the default checker has. If it has not, each gap is 0.
        merged = _merged(deepcopy(backbone)).state_dict()
        own = get_base_model_state_dict(backbone)
        mended = {name: own[name] + (to.to(own[name]) - merged[name]) for name, to in stored.state_dict().items()}
        for name, weights in mended.items():
            own[name].copy_(weights)
