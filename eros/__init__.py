"""Train summarizers to say only what their source says, and show where it says it."""

import ast
import importlib
from pathlib import Path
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


def _public_modules() -> dict[str, str]:
    """Return the module of each name that is imported above, where only a type checker runs the imports."""
    source = ast.parse(Path(__file__).read_bytes())
    imports: list[Any] = next(statement.body for statement in source.body if isinstance(statement, ast.If))
    return {statement.names[0].name: statement.module for statement in imports}


# Each name is imported on first use, so that `eros --help` does not wait for torch.
_MODULES = _public_modules()
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'eros' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
