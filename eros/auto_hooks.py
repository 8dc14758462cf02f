"""Tells transformers' `Auto` classes of eros's models once they are imported, so that `import eros` stays quick."""

from functools import cache
from types import ModuleType
from typing import Any

from wrapt import when_imported

from eros.model import MODEL_TYPE


@cache
def _config_class() -> type:
    from transformers.configuration_utils import PreTrainedConfig

    class SpanCopyConfig(PreTrainedConfig):
        model_type = MODEL_TYPE

    return SpanCopyConfig


@when_imported("transformers.models.auto.configuration_auto")
def _register_config(module: ModuleType) -> None:
    module.AutoConfig.register(MODEL_TYPE, _config_class(), exist_ok=True)


@when_imported("transformers.models.auto.modeling_auto")
def _register_model(module: ModuleType) -> None:
    class Loader:
        config_class = _config_class()

        @staticmethod
        def from_pretrained(name: str, **options: Any) -> Any:
            from eros.generation.auto_model import load

            return load(name, **options)

    module.AutoModelForSeq2SeqLM.register(_config_class(), Loader, exist_ok=True)
