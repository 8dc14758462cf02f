"""Keeps transformers and peft from loading only a part of a model, which would write other text than eros does.

They know nothing of a copy head or a picker, and would put an adapter on a base that stage one has changed since. So
the configs of such a folder hold `_REFUSAL` where those libraries expect a name, and their errors quote it.
"""

import json
from pathlib import Path

from peft import LoraConfig
from peft.utils import CONFIG_NAME as ADAPTER_CONFIG
from transformers import CONFIG_NAME, AutoConfig, PreTrainedConfig

_REFUSAL = "only eros loads this model, and `eros export` makes one that loads without eros"


def write_guard(folder: Path, backbone: PreTrainedConfig) -> None:
    """Write the folder's `config.json`, and change its adapter's config, so that other libraries refuse them."""
    config = json.loads(backbone.to_json_string()) | {"backbone_type": backbone.model_type}
    config |= {"model_type": _REFUSAL, "transformers_weights": f"{_REFUSAL}.safetensors"}
    (folder / CONFIG_NAME).write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
    if (adapter := folder / ADAPTER_CONFIG).exists():
        fields = json.loads(adapter.read_bytes()) | {"base_model_name_or_path": _REFUSAL, "peft_type": _REFUSAL}
        adapter.write_text(json.dumps(fields, indent=2) + "\n", encoding="utf-8")


def is_guarded(folder: Path) -> bool:
    return (folder / CONFIG_NAME).exists() and "backbone_type" in PreTrainedConfig.get_config_dict(folder)[0]


def backbone_config(name: str, revision: str | None = None) -> PreTrainedConfig:
    """Read the transformers config of a folder or a Hub model, whether or not it is guarded."""
    fields = PreTrainedConfig.get_config_dict(name, revision=revision)[0]
    if not fields.keys() >= {"backbone_type", "transformers_weights"}:
        return AutoConfig.from_pretrained(name, revision=revision)
    del fields["model_type"], fields["transformers_weights"]
    return AutoConfig.for_model(fields.pop("backbone_type"), **fields, name_or_path=name)


def adapter_config(folder: Path) -> LoraConfig:
    """Read the config of an adapter that eros saved, whether or not the folder is guarded."""
    fields = LoraConfig.from_json_file(folder / ADAPTER_CONFIG)
    return LoraConfig.from_peft_type(**fields | {"peft_type": "LORA"})
