"""Stage two by preferences, for an encoder-decoder: make a pair for each document, once, and then train on those."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from eros.data.batches import PAD
from eros.training.defaults import by_family
from eros.training.dpo.config import DPOConfig
from eros.training.dpo.losses import dpo_loss
from eros.training.dpo.pairs import SHOWN, Pairs, load_for_dpo
from eros.training.micro_batches import MicroBatchCollator
from eros.training.mixin import RunMixin
from eros.training.rewards import set_up_stage_two
from eros.training.setup import Inputs, Setup, refuse_chat
from eros_extraction.pretrained import switch_off_dropout


class DPOTrainer(RunMixin):
    """Trains by DPO over tokens and copies, and leaves the model in `args.output_dir`.

    A table with `chosen` and `rejected` columns gives the pairs, and so do corrections and the rows of `eros ratings`.
    Otherwise a document's pair is the best and the worst of its samples. For a chat model, this gives a
    `ChatDPOTrainer`. Raises ErosError for bad input.

    Args:
        reward_funcs: As for `PPOTrainer`. They rank the samples, and score validation.
        **options: These and the other arguments are as for `SFTTrainer`, but for `model_init`.
    """

    STAGE = "DPO"
    CONFIG = DPOConfig
    SHOWN = SHOWN
    TAKES = ("data_collator",)
    load = staticmethod(load_for_dpo)

    __new__ = by_family(RunMixin.__init__, lambda options: "eros.training.chat.trainers:ChatDPOTrainer")

    def set_up(self, setup: Setup, inputs: Inputs) -> Setup:
        refuse_chat(setup, instead="ChatDPOTrainer")
        self.pairs = Pairs(set_up_stage_two(setup, inputs, on_demand=False))
        collator = MicroBatchCollator(inputs.data_collator or self.pairs.collate, self.pairs.tokens)
        return replace(self.pairs.setup, collator=collator)

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        """Return this micro-batch's share of the step's loss. Its outputs are the logged terms, by name."""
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
        self.run.terms.add(terms)
        return (loss, terms) if return_outputs else loss

    def start_stage(self, checkpoint: Path | None) -> None:
        switch_off_dropout(self.model)
        with self.gatherer.gathered() as model:
            self.train_dataset = self.pairs.for_run(model, self.state, checkpoint)
        self.run.lead_time = self.pairs.seconds

    def save_stage(self, folder: Path) -> None:
        self.pairs.save(folder)
