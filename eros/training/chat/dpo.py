"""Preference training for a chat model: eros makes the pairs, and TRL's `DPOTrainer` trains on them."""

from collections.abc import Callable, Sequence
from typing import Any

import trl
from datasets import Dataset

from eros.data.chat import TEMPLATE_OPTIONS
from eros.training.chat.trainer import ChatTrainer
from eros.training.dpo.pairs import Pair
from eros.training.dpo.trainer import DPOTrainer


class ChatDPO(ChatTrainer, DPOTrainer):
    _trl_name = "DPO"

    @property
    def _needs_reference(self) -> bool:
        return True

    def _with_references(self, pairs: Sequence[Pair]) -> list[Pair]:
        return list(pairs)

    def _trl_trainer(self, config: Callable[..., Any]) -> Any:
        args, words = self.args, self._chat

        def reply(actions: list[int]) -> list[dict[str, str]]:
            return [{"role": "assistant", "content": words.defused(words.render(actions, [])[0])}]

        rows = [
            {
                "prompt": self._messages(self._train_rows[pair.row]),
                "chosen": reply(pair.chosen),
                "rejected": reply(pair.rejected),
                "chat_template_kwargs": TEMPLATE_OPTIONS,
            }
            for pair in self._pairs
        ]
        return trl.DPOTrainer(
            self.model.backbone.pretrained,
            args=config(max_length=None, beta=args.beta, loss_type=args.loss_type, loss_weights=args.loss_weights),
            train_dataset=Dataset.from_list(rows),
            processing_class=self.processing_class,
        )
