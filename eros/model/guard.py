"""Keeps plain transformers and peft from loading a part of a model as if it were the whole.

They know nothing of a copy head or a picker, and would look for an adapter's weights under the name of a model that
stage one has changed since. So such a folder's `config.json` names a type and a file of weights that they cannot find.
"""

import json
from pathlib import Path

from peft import LoraConfig
from peft.utils import CONFIG_NAME as ADAPTER_CONFIG
from transformers import CONFIG_NAME, AutoConfig, PreTrainedConfig

from eros.model import MODEL_TYPE

# Both are written to be read in those libraries' errors.
_WEIGHTS = "this model loads whole only with eros, and `eros export` makes one that loads without.safetensors"
_BASE = "this adapter loads only with eros, and `eros export` makes a model that loads without"


def write_guard(folder: Path, backbone: PreTrainedConfig) -> None:
    config = json.loads(backbone.to_json_string()) | {"backbone_type": backbone.model_type}
    config |= {"model_type": MODEL_TYPE, "transformers_weights": _WEIGHTS}
    (folder / CONFIG_NAME).write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
    if (adapter := folder / ADAPTER_CONFIG).exists():
        fields = json.loads(adapter.read_bytes()) | {"base_model_name_or_path": _BASE, "peft_type": _BASE}
        adapter.write_text(json.dumps(fields, indent=2) + "\n", encoding="utf-8")


def backbone_config(name: str, revision: str | None = None) -> PreTrainedConfig:
    """That of any folder or Hub model, guarded or not."""
    fields = PreTrainedConfig.get_config_dict(name, revision=revision)[0]
    if "backbone_type" not in fields or "transformers_weights" not in fields:
        return AutoConfig.from_pretrained(name, revision=revision)
    del fields["model_type"], fields["transformers_weights"]
    return AutoConfig.for_model(fields.pop("backbone_type"), **fields, name_or_path=name)


def adapter_config(folder: Path) -> LoraConfig:
    """Read the config of an adapter that eros saved, whether or not the folder is guarded."""
    fields = LoraConfig.from_json_file(folder / ADAPTER_CONFIG)
    return LoraConfig.from_peft_type(**fields | {"peft_type": "LORA"})


def is_guarded(folder: Path) -> bool:
    if not (folder / CONFIG_NAME).exists():
        return False
    return "backbone_type" in PreTrainedConfig.get_config_dict(folder)[0]
