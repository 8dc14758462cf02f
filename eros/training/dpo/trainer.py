"""Stage two by preferences, for an encoder-decoder: make a pair for each document, once, and then train on those."""

from pathlib import Path
from typing import Any

from peft import LoraConfig
from torch import nn
from transformers import PreTrainedTokenizerBase

from eros.data.batches import PAD
from eros.training.dpo.config import DPOConfig
from eros.training.dpo.losses import dpo_loss
from eros.training.dpo.pairs import SHOWN, Pairs
from eros.training.inputs import Rows, read_inputs
from eros.training.micro_batches import Splittable
from eros.training.mixin import Callbacks, ComputeMetrics, RunMixin
from eros.training.start import Model, by_family, refuse_chat
from eros_extraction.pretrained import switch_off_dropout
from eros_rewards.plugin import RewardSpec


class DPOTrainer(RunMixin):
    """Trains by DPO over tokens and copies, and leaves the model in `args.output_dir`.

    A table with `chosen` and `rejected` columns gives the pairs. Otherwise a document's pair is the best and the worst
    of its samples. For a chat model, this gives a `ChatDPOTrainer`. Raises ErosError for bad input.

    Args:
        reward_funcs: As for `PPOTrainer`. They rank the samples, and score validation.
        **options: These and the other arguments are as for `SFTTrainer`, but for `model_init`.
    """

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
        callbacks: Callbacks = None,
        compute_metrics: ComputeMetrics = None,
        optimizers: tuple[Any, Any] = (None, None),
        optimizer_cls_and_kwargs: tuple[Any, dict[str, Any]] | None = None,
        **options: Any,
    ) -> None:
        args, train_table, eval_table = read_inputs(args or DPOConfig(), model, train_dataset, eval_dataset)
        refuse_chat(args, model, instead="ChatDPOTrainer")
        self.pairs = Pairs(args, model, train_table, eval_table, processing_class, peft_config, reward_funcs)
        task = self.pairs.task
        options["data_collator"] = Splittable(options.get("data_collator") or self.pairs.collate, self.pairs.tokens)
        options["processing_class"] = task.model.vocabulary.tokenizer
        super().__init__(
            task, "DPO", SHOWN, callbacks, compute_metrics, optimizers, optimizer_cls_and_kwargs, **options
        )

    __new__ = by_family(__init__, DPOConfig, "eros.training.chat.dpo:ChatDPOTrainer")

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        """This micro-batch's share of the step's loss. Its outputs are the terms that are logged, by name."""
        args = self.args
        batch = inputs["pairs"].to(args.device)
        counts = (inputs["counts"] if num_items_in_batch is None else num_items_in_batch).to(args.device)
        log_probs = batch.log_probs(model)
        lengths = (batch.actions != PAD).sum(1).view(2, -1)
        loss = dpo_loss(args.loss_type, args.loss_weights, log_probs, batch.reference, lengths, args.beta, counts)
        chosen, rejected = args.beta * (log_probs - batch.reference)
        by_pair = {
            "logps/chosen": log_probs[0],
            "logps/rejected": log_probs[1],
            "rewards/chosen": chosen,
            "rewards/rejected": rejected,
            "rewards/margins": chosen - rejected,
            "rewards/accuracies": (chosen > rejected).float(),
        }
        terms = {name: term.sum() / counts[0] for name, term in by_pair.items()}
        self.terms.add(terms)
        return (loss, terms) if return_outputs else loss

    def start_stage(self, checkpoint: Path | None) -> None:
        switch_off_dropout(self.model)
        self.train_dataset = self.pairs.for_run(self, checkpoint)

    def save_stage(self, folder: Path) -> None:
        self.pairs.save(folder)
