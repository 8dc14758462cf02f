"""Stage one, for an encoder-decoder."""

from typing import Any

from peft import LoraConfig
from torch import nn
from transformers import PreTrainedTokenizerBase, set_seed

from eros.training.inputs import Rows, read_inputs
from eros.training.micro_batches import Splittable
from eros.training.mixin import Callbacks, ComputeMetrics, RunMixin
from eros.training.search import initial_model
from eros.training.sft.config import SFTConfig
from eros.training.sft.task import SHOWN, SFTTask, collate
from eros.training.start import Model, by_family, refuse_chat
from eros_extraction.errors import ErosError


class SFTTrainer(RunMixin):
    """Trains on λ·CE + (1 − λ)·(TP + α·UL), validates by generation, and leaves the model in `args.output_dir`.

    For a chat model, this gives a `ChatSFTTrainer`. Raises ErosError for bad input.

    Args:
        model: A Hub name, a folder or a loaded model. Default: `args.model_name_or_path`.
        args: The options.
        train_dataset: A `datasets.Dataset` or a list of dicts. Default: the data that `args` names.
        eval_dataset: Likewise.
        processing_class: The tokenizer. Default: the model's.
        peft_config: A `LoraConfig`, in place of the LoRA options of `args`.
        callbacks: As for `Trainer`.
        compute_metrics: Gets what `predict` returns. Its numbers are logged, and can pick the best checkpoint.
        optimizers: As for `Trainer`. Heads and adapters that the optimizer lacks join its first group.
        optimizer_cls_and_kwargs: As for `Trainer`.
        **options: `data_collator`, which gets prepared rows, and `model_init`, as for `Trainer`.
    """

    task: SFTTask

    def __init__(
        self,
        model: Model | None = None,
        args: SFTConfig | None = None,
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
        args = args or SFTConfig()
        if init := options.get("model_init"):
            if model is not None:
                raise ErosError("model and model_init both give the model. Keep one.")
            set_seed(args.seed)
            model = initial_model(init)
        args, train_table, eval_table = read_inputs(args, model, train_dataset, eval_dataset)
        refuse_chat(args, model, instead="ChatSFTTrainer")
        task = SFTTask(args, model, train_table, eval_table, processing_class, peft_config)
        options["data_collator"] = Splittable(options.get("data_collator") or collate, task.tokens)
        options["processing_class"] = task.model.vocabulary.tokenizer
        super().__init__(
            task, "SFT", SHOWN, callbacks, compute_metrics, optimizers, optimizer_cls_and_kwargs, **options
        )

    __new__ = by_family(__init__, SFTConfig, "eros.training.chat.sft:ChatSFTTrainer")

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        """This micro-batch's share of the step's loss. Its outputs are the terms that are logged, by name."""
        loss, terms = self.task.loss(model, inputs, num_items_in_batch)
        self.terms.add(terms)
        return (loss, terms) if return_outputs else loss
