"""Preference training for a chat model: eros makes the pairs, and TRL's `DPOTrainer` trains on them."""

from copy import deepcopy
from pathlib import Path
from typing import Any

import trl
from datasets import Dataset
from peft import LoraConfig
from transformers import PreTrainedTokenizerBase

from eros.model.lora import has_adapter
from eros.training.chat.options import check_options, fitting_batches, trl_arguments
from eros.training.dpo.config import DPOConfig
from eros.training.dpo.pairs import SHOWN, Pairs
from eros.training.inputs import Rows, read_inputs
from eros.training.mixin import RunMixin
from eros.training.start import Model
from eros_rewards.plugin import RewardSpec


class ChatDPOTrainer(RunMixin, trl.DPOTrainer):
    """What `DPOTrainer` gives for a chat model, with the same arguments."""

    def __init__(
        self,
        model: Model | None = None,
        reward_funcs: list[RewardSpec] | RewardSpec | None = None,
        args: DPOConfig | None = None,
        train_dataset: Rows | None = None,
        eval_dataset: Rows | None = None,
        *,
        processing_class: PreTrainedTokenizerBase | None = None,
        peft_config: LoraConfig | None = None,
        **options: Any,
    ) -> None:
        args, train_table, eval_table = read_inputs(args or DPOConfig(), model, train_dataset, eval_dataset)
        check_options(args, model, trl.DPOConfig, options)
        self.pairs = Pairs(args, model, train_table, eval_table, processing_class, peft_config, reward_funcs)
        task = self.pairs.task
        loss = {"beta": args.beta, "loss_type": args.loss_type, "loss_weights": args.loss_weights}
        sizes = fitting_batches(task, args.per_device_train_batch_size, summaries=2)
        super().__init__(
            task,
            "DPO",
            SHOWN,
            **trl_arguments(task, trl.DPOConfig, max_length=None, **loss, **sizes),
            ref_model=None if has_adapter(task.model) else deepcopy(task.model.backbone.pretrained),
            # TRL wants a row now. The pairs come with `train`, which knows whether a checkpoint has them.
            train_dataset=Dataset.from_list([{"prompt": "a", "chosen": " b", "rejected": " c"}]),
            **options,
        )
        if has_adapter(task.model):
            self.model.delete_adapter("ref")  # TRL's copy of the adapter. Ours begins as no change.

    def start_stage(self, checkpoint: Path | None) -> None:
        rows = [
            {
                "prompt_ids": self.pairs.documents[pair.row].source.ids.tolist() + self.task.model.opening,
                "chosen_ids": pair.chosen,
                "rejected_ids": pair.rejected,
            }
            for pair in self.pairs.for_run(self, checkpoint)
        ]
        self.train_dataset = Dataset.from_list(rows)

    def save_stage(self, folder: Path) -> None:
        self.pairs.save(folder)
