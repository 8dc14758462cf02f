"""Stage two for a chat model: TRL's `GRPOTrainer` or `RLOOTrainer`, on eros's rewards."""

from pathlib import Path
from typing import Any

import trl

from eros.training.chat.rollouts import ChatRollouts, GroupSampler
from eros.training.mixin import RunMixin
from eros.training.ppo.config import PPOConfig


class ChatGRPOTrainer(RunMixin, trl.GRPOTrainer):
    """What `PPOTrainer` gives for a chat model, with the same arguments."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self.rollouts = ChatRollouts("GRPO", *arguments, **options)
        super().__init__(**self.rollouts.trainer_arguments())
        self.rollouts.attach(self)

    def start_stage(self, checkpoint: Path | None) -> None:
        self.rollouts.start(checkpoint)

    def save_stage(self, folder: Path) -> None:
        self.rollouts.save(folder)

    def _get_train_sampler(self, dataset: Any = None) -> GroupSampler:
        return GroupSampler(len(self.train_dataset), self.args)


class ChatRLOOTrainer(RunMixin, trl.RLOOTrainer):
    """What `PPOTrainer` gives for a chat model under `advantage_estimator="rloo"`, with the same arguments."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self.rollouts = ChatRollouts("RLOO", *arguments, **options)
        super().__init__(**self.rollouts.trainer_arguments())
        self.rollouts.attach(self)

    def start_stage(self, checkpoint: Path | None) -> None:
        self.rollouts.start(checkpoint)

    def save_stage(self, folder: Path) -> None:
        self.rollouts.save(folder)

    def _get_train_sampler(self, dataset: Any = None) -> GroupSampler:
        return GroupSampler(len(self.train_dataset), self.args)


def chat_rl_trainer(
    model: Any = None, reward_funcs: Any = None, args: PPOConfig | None = None, *data: Any, **options: Any
) -> RunMixin:
    kind = ChatRLOOTrainer if args and args.advantage_estimator == "rloo" else ChatGRPOTrainer
    return kind(model, reward_funcs, args, *data, **options)
