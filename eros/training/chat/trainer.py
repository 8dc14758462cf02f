"""What all stages do for a chat model: they hand the steps to a trainer of TRL, and keep the rest of the run."""

import math
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from accelerate.state import AcceleratorState
from safetensors.torch import save_file
from torch import nn
from torch.optim.lr_scheduler import LambdaLR
from transformers import PrinterCallback, TrainerCallback, TrainerControl
from transformers.utils import CONFIG_NAME, SAFE_WEIGHTS_NAME

from eros import distributed
from eros.data.chat import ChatVocabulary
from eros.data.preparation import Prepared
from eros.evaluation.metrics import Scores
from eros.generation.options import Decoding
from eros.model.lora import has_adapter, merged_copy
from eros.model.writer import save_model
from eros.training import cards, records
from eros.training.chat.options import check_options, trl_config
from eros.training.dry_run import TRIAL_STEPS
from eros.training.engines.ddp import Engine
from eros.training.launcher import sharding
from eros.training.summarizer import SummarizerTrainer
from eros.training.trainer import shuffled_rows
from eros_extraction.errors import ErosError, first_line


class ChatTrainer(SummarizerTrainer):
    """It is mixed into a stage's trainer, once that has loaded a chat model.

    TRL gets the rows that are left, in eros's order, with eros's optimizer and schedule. So it never has to resume,
    and a resumed run equals an unbroken one.
    """

    args: Any
    _trl_name: str
    """SFT, say, for TRL's `SFTTrainer` and `SFTConfig`."""
    _steps_per_batch = 1
    _reference_folder: tempfile.TemporaryDirectory[str] | None = None

    def _trl_trainer(self, config: Callable[..., Any]) -> Any:
        """With one row for each of `train_dataset`. `config` takes the stage's own options."""
        raise NotImplementedError

    def _step_logs(self, logs: Scores) -> Scores:
        """TRL's numbers, with those that the stage logs for any model."""
        return logs

    @property
    def _needs_reference(self) -> bool:
        return False

    def _adapt_to_family(self) -> None:
        if sharding():
            raise ErosError(f"eros does not train a chat model under {sharding()}. Use multi_gpu.yaml and use_peft.")
        for name in ("compute_loss", "training_step"):
            if getattr(type(self), name) is not getattr(ChatTrainer, name):
                raise ErosError(f"{name} is overridden, but for a chat model TRL's is called. Subclass TRL's trainer.")
        check_options(self.args, f"{self._trl_name}Config")
        decoding = Decoding(max_target_length=self.args.max_target_length)
        self.model.backbone.pretrained.generation_config = decoding.applied_to(self.model)

    def _place_model(self, trained: nn.Module, pretrained: Any) -> None:
        super()._place_model(trained, pretrained)
        self._engine = _Unwrapped(trained, self.args, self._precision)

    def _restore(self, checkpoint: Path | None) -> None:
        pretrained = self.model.backbone.pretrained
        if self._needs_reference and not has_adapter(self.model) and not self._reference_folder:
            self._reference_folder = _stored_copy(pretrained)
        super()._restore(checkpoint)
        name, self._trl_folder = pretrained.config.name_or_path, tempfile.TemporaryDirectory(prefix="eros-trl-")
        pretrained.config.name_or_path = self._reference_folder.name if self._reference_folder else name
        try:
            self._trl = self._trl_trainer(self._trl_config)
        except (ImportError, ValueError) as error:
            raise ErosError(f"TRL's {self._trl_name}Trainer cannot start: {first_line(error)}") from error
        finally:
            pretrained.config.name_or_path = name
        if "ref" in getattr(pretrained, "peft_config", ()):  # TRL's copy of the adapter. Ours began as no change.
            pretrained.delete_adapter("ref")
        self._trl.remove_callback(PrinterCallback)

    def _trl_config(self, **stage: Any) -> Any:
        config = f"{self._trl_name}Config"
        return trl_config(self.args, config, self._precision, output_dir=self._trl_folder.name, **stage)

    @property
    def _chat(self) -> ChatVocabulary:
        return cast(ChatVocabulary, self.model.vocabulary)

    def _messages(self, row: Prepared) -> list[dict[str, str]]:
        """The request that `row.source` is the tokens of."""
        text = self._chat.message(self.model.settings.source_prefix, row.source.text(row.example.document))
        return [{"role": "user", "content": text}]

    def _steps_left(self, rows_done: int) -> int:
        """Rows run on from one epoch into the next, so that every step is whole."""
        rows = self.args.num_train_epochs * self._epoch_rows - rows_done
        return math.ceil(rows / self.get_total_train_batch_size()) * self._steps_per_batch

    def _take_steps(self) -> None:
        if not self._is_over():
            self._train_by_trl(self.state.max_steps - self.state.global_step, self.lr_scheduler, _Steps(self))

    def _trial_step_seconds(self) -> float:
        self._train_by_trl(TRIAL_STEPS, LambdaLR(self.optimizer, lambda _: 0), timer := _Timer())
        return timer.seconds

    def _train_by_trl(self, steps: int, scheduler: Any, callback: TrainerCallback) -> None:
        trainer, count = self._trl, steps * self.get_total_train_batch_size()
        order = shuffled_rows(self._position.rows, count, self._epoch_rows, self.args.seed)
        trainer.train_dataset, trainer.args.max_steps = trainer.train_dataset.select(order), steps
        trainer.optimizer, trainer.lr_scheduler = self.optimizer, scheduler
        trainer.add_callback(callback)
        with self._released(trainer):
            trainer.train()

    @contextmanager
    def _released(self, trainer: Any) -> Iterator[None]:
        """Accelerate keeps TRL's precision, in the model and for the whole process, where eros's trainers need none."""
        try:
            yield
        finally:
            trainer.accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=False)
            AcceleratorState._reset_state()
            self.create_accelerator_and_postprocess()

    def _before_step(self) -> None:
        with distributed.synchronized_errors():
            self._signals.check()
        self._notify("on_step_begin")
        self._seed(distributed.rank())

    def _after_step(self, logs: Scores, number: int) -> None:
        """`number` counts TRL's steps, from 1."""
        logs = {name: value for name, value in self._step_logs(logs).items() if name not in ("epoch", "step_time")}
        self._refuse_infinite({name: logs[name] for name in ["loss"] + ["grad_norm"] * (self._precision != "fp16")})
        finite = {name: value for name, value in logs.items() if value is not None and math.isfinite(value)}
        self._end_step(self.get_total_train_batch_size() * (number % self._steps_per_batch == 0), dict(finite))

    def _write_model(self, folder: Path) -> None:
        """Checkpoints keep the adapter apart. The result has it merged, so that any program can load it."""
        if self._keep_best.training:
            super()._write_model(folder)
        else:
            save_model(merged_copy(self.model), folder)

    def _card(self) -> records.Card:
        needs_eros = bool(self.model.settings.picker) or (self._keep_best.training and has_adapter(self.model))
        return replace(super()._card(), task="text-generation", usage=cards.usage(self.model, needs_eros))


def _stored_copy(pretrained: Any) -> tempfile.TemporaryDirectory[str]:
    """TRL loads its reference by the model's name, under which there may be other weights, or none.

    Each rank needs its own, and `save_pretrained` writes only on the first.
    """
    folder, config = tempfile.TemporaryDirectory(prefix="eros-reference-"), deepcopy(pretrained.config)
    config.architectures = [type(pretrained).__name__]
    config.to_json_file(Path(folder.name, CONFIG_NAME))
    weights = {name: tensor.to("cpu", copy=True) for name, tensor in pretrained.state_dict().items()}
    save_file(weights, Path(folder.name, SAFE_WEIGHTS_NAME), metadata={"format": "pt"})
    return folder


class _Unwrapped(Engine):
    """TRL wraps the model for DDP."""

    def _start(self) -> None: ...


class _Steps(TrainerCallback):
    """Turns the events of TRL's trainer into those of eros's."""

    def __init__(self, trainer: ChatTrainer) -> None:
        self.trainer = trainer

    def on_step_begin(self, *event: Any, **kwargs: Any) -> None:
        self.trainer._before_step()

    def on_substep_end(self, *event: Any, **kwargs: Any) -> None:
        self.trainer._notify("on_substep_end")

    def on_pre_optimizer_step(self, *event: Any, **kwargs: Any) -> None:
        self.trainer._notify("on_pre_optimizer_step")

    def on_optimizer_step(self, *event: Any, **kwargs: Any) -> None:
        self.trainer._notify("on_optimizer_step")

    def on_log(self, args: Any, state: Any, control: TrainerControl, logs: Scores, **kwargs: Any) -> None:
        if "loss" in logs:
            self.trainer._after_step(logs, state.global_step)
            control.should_training_stop |= self.trainer._is_over()


class _Timer(TrainerCallback):
    def on_step_begin(self, *event: Any, **kwargs: Any) -> None:
        self.began = time.monotonic()

    def on_step_end(self, *event: Any, **kwargs: Any) -> None:
        self.seconds = time.monotonic() - self.began
