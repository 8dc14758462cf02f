"""Train summarizers to say only what their source says, and show where it says it."""

import importlib
from typing import TYPE_CHECKING, Any

from eros.version import __version__ as __version__

if TYPE_CHECKING:
    from eros.evaluation.entity_metric import EntityMetric as EntityMetric
    from eros.generation.checker import Checker as Checker
    from eros.generation.summarizer import Summarizer as Summarizer
    from eros.generation.summary import Summary as Summary
    from eros.report.page import Report as Report
    from eros.training.chat.rl import ChatGRPOTrainer as ChatGRPOTrainer
    from eros.training.chat.rl import ChatRLOOTrainer as ChatRLOOTrainer
    from eros.training.chat.trainers import ChatDPOTrainer as ChatDPOTrainer
    from eros.training.chat.trainers import ChatSFTTrainer as ChatSFTTrainer
    from eros.training.checker.config import CheckerConfig as CheckerConfig
    from eros.training.checker.trainer import CheckerTrainer as CheckerTrainer
    from eros.training.dpo.config import DPOConfig as DPOConfig
    from eros.training.dpo.trainer import DPOTrainer as DPOTrainer
    from eros.training.extractor.config import ExtractorConfig as ExtractorConfig
    from eros.training.extractor.trainer import ExtractorTrainer as ExtractorTrainer
    from eros.training.launch import launch as launch
    from eros.training.ppo.config import PPOConfig as PPOConfig
    from eros.training.ppo.trainer import PPOTrainer as PPOTrainer
    from eros.training.sft.config import SFTConfig as SFTConfig
    from eros.training.sft.trainer import SFTTrainer as SFTTrainer
    from eros.trl_rewards import load_reward as load_reward
    from eros_extraction.entity import Entity as Entity
    from eros_extraction.entity import Extractor as Extractor
    from eros_extraction.errors import ErosError as ErosError
    from eros_extraction.support import supports as supports

# Each name is imported on first use, so that `eros --help` does not wait for torch.
_MODULES = {
    "ChatDPOTrainer": "eros.training.chat.trainers",
    "ChatGRPOTrainer": "eros.training.chat.rl",
    "ChatRLOOTrainer": "eros.training.chat.rl",
    "ChatSFTTrainer": "eros.training.chat.trainers",
    "Checker": "eros.generation.checker",
    "CheckerConfig": "eros.training.checker.config",
    "CheckerTrainer": "eros.training.checker.trainer",
    "DPOConfig": "eros.training.dpo.config",
    "DPOTrainer": "eros.training.dpo.trainer",
    "Entity": "eros_extraction.entity",
    "EntityMetric": "eros.evaluation.entity_metric",
    "ErosError": "eros_extraction.errors",
    "Extractor": "eros_extraction.entity",
    "ExtractorConfig": "eros.training.extractor.config",
    "ExtractorTrainer": "eros.training.extractor.trainer",
    "PPOConfig": "eros.training.ppo.config",
    "PPOTrainer": "eros.training.ppo.trainer",
    "Report": "eros.report.page",
    "SFTConfig": "eros.training.sft.config",
    "SFTTrainer": "eros.training.sft.trainer",
    "Summarizer": "eros.generation.summarizer",
    "Summary": "eros.generation.summary",
    "launch": "eros.training.launch",
    "load_reward": "eros.trl_rewards",
    "supports": "eros_extraction.support",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'eros' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
