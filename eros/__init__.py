"""Train summarizers that name the right entities and invent none."""

import importlib
import importlib.util
from pathlib import Path
from typing import TYPE_CHECKING, Any


def _refuse_shadows() -> None:
    for name in ("extraction", "rewards"):
        spec = importlib.util.find_spec(name)
        ours = Path(__file__).resolve().parents[1] / name / "__init__.py"
        if spec and spec.origin and Path(spec.origin).resolve() != ours:
            raise ImportError(
                f"{spec.origin} hides the `{name}` package that eros needs: rename it, or move it out of the "
                "folder that Python starts in."
            )


_refuse_shadows()

if TYPE_CHECKING:
    from eros.evaluation.entity_metric import EntityMetric
    from eros.inference.summarizer import Summarizer
    from eros.inference.summary import Summary
    from eros.report.summaries import Report
    from eros.training.extractor.config import ExtractorConfig
    from eros.training.extractor.trainer import ExtractorTrainer
    from eros.training.launch import launch
    from eros.training.ppo.config import PPOConfig
    from eros.training.ppo.trainer import PPOTrainer
    from eros.training.sft.config import SFTConfig
    from eros.training.sft.trainer import SFTTrainer
    from eros.trl_rewards import load_reward
    from extraction.entity import Entity
    from extraction.errors import ErosError
    from extraction.matching import supports

__all__ = [
    "Entity",
    "EntityMetric",
    "ErosError",
    "ExtractorConfig",
    "ExtractorTrainer",
    "PPOConfig",
    "PPOTrainer",
    "Report",
    "SFTConfig",
    "SFTTrainer",
    "Summarizer",
    "Summary",
    "launch",
    "load_reward",
    "supports",
]
__version__ = "0.1.0"

# Imported on first use, so that `eros --help` does not wait for torch.
_MODULES = {
    "Entity": "extraction.entity",
    "EntityMetric": "eros.evaluation.entity_metric",
    "ErosError": "extraction.errors",
    "ExtractorConfig": "eros.training.extractor.config",
    "ExtractorTrainer": "eros.training.extractor.trainer",
    "PPOConfig": "eros.training.ppo.config",
    "PPOTrainer": "eros.training.ppo.trainer",
    "Report": "eros.report.summaries",
    "SFTConfig": "eros.training.sft.config",
    "SFTTrainer": "eros.training.sft.trainer",
    "Summarizer": "eros.inference.summarizer",
    "Summary": "eros.inference.summary",
    "launch": "eros.training.launch",
    "load_reward": "eros.trl_rewards",
    "supports": "extraction.matching",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'eros' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
