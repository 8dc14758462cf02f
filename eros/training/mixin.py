"""What eros adds to `transformers.Trainer` in every stage, around its loop."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic
from typing import Any, ClassVar

import torch
from torch import nn
from transformers import Trainer, TrainingArguments
from transformers.trainer_utils import PredictionOutput, TrainOutput

from eros import distributed
from eros.limits import refuse_arguments
from eros.model import loader, sharing, writer
from eros.model.folder import RESULTS_FILE
from eros.model.manifest import recording
from eros.signals import shield_workers, signals
from eros.terminal import log
from eros.training import checkpoints, shards, validation
from eros.training.config import RunConfig
from eros.training.defaults import Request, resolve
from eros.training.dry_run import dry_run
from eros.training.micro_batches import MicroBatches, has_frozen_encoder, step_counts
from eros.training.optimizer import build_optimizer, complete_optimizer, resume_optimizer, save_optimizer
from eros.training.records import MetricsFile, Progress, replace_stock_callbacks, shown_numbers
from eros.training.run import RunCallback
from eros.training.saver import Saver
from eros.training.setup import Inputs, Model, Rows, Setup, refuse_idle_arguments
from eros.training.verdict import VerdictCallback, best_metric_name
from eros_extraction.errors import ErosError, as_eros_error

_KEPT_ATTRIBUTES = ("compute_metrics", "optimizer_cls_and_kwargs", "hp_search_backend", "hp_name")


class RunMixin(Trainer):
    """Comes before `Trainer`, or before a trainer of TRL, among a stage's bases. Its hooks suit a summarizer."""

    STAGE: ClassVar[str]
    CONFIG: ClassVar[type]
    SHOWN: ClassVar[Sequence[str]]  # The terminal shows the logged numbers that match these patterns.
    TAKES: ClassVar[Sequence[str]] = ()  # The stage takes these of `Trainer`'s other arguments.

    def __init__(
        self,
        model: Model | None = None,
        reward_funcs: Any = None,
        args: Any = None,
        train_dataset: Rows | None = None,
        eval_dataset: Rows | None = None,
        *,
        processing_class: Any = None,
        peft_config: Any = None,
        callbacks: Any = None,
        compute_metrics: Any = None,
        optimizers: tuple[Any, Any] = (None, None),
        optimizer_cls_and_kwargs: Any = None,
        **options: Any,
    ) -> None:
        refuse_idle_arguments(type(self), options, self.TAKES, optimizers[0] and optimizer_cls_and_kwargs)
        self.compute_metrics = compute_metrics
        self.optimizer_cls_and_kwargs = optimizer_cls_and_kwargs
        passed = model, reward_funcs, train_dataset, eval_dataset, processing_class, peft_config, optimizers
        inputs = Inputs(self.STAGE, *passed, options.get("data_collator"), options.get("model_init"))
        self._build(Request.of(args or self.CONFIG(), inputs), callbacks or [])

    def train(self, resume_from_checkpoint: Any = None, trial: Any = None, ignore_keys_for_eval: Any = None) -> Any:
        """Train, go back to the best checkpoint, and save. Resume from a folder, or with True from the latest."""
        output = TrainOutput(0, 0.0, {})
        with self._running(resume_from_checkpoint, trial) as checkpoint:
            output = super().train(checkpoint and str(checkpoint), trial)
        return output._replace(global_step=self.state.global_step)

    def evaluate(
        self, eval_dataset: Rows | None = None, ignore_keys: Any = None, metric_key_prefix: str = "eval", **options: Any
    ) -> dict[str, float]:
        """Log and return the stage's scores on the validation data or on `eval_dataset`. A missing score is NaN.

        Only the validation data fits a threshold or a calibration. `options` are the decoding options of `Summarizer`.
        """
        if eval_dataset is None and not self.eval_dataset:
            raise ErosError("there is no validation data. Give validation_file or eval_dataset.")
        is_scheduled = self.run.is_running and eval_dataset is None and metric_key_prefix == "eval"
        was_interrupted = is_scheduled and self.run.position.validation_due
        self.run.position.validation_due |= is_scheduled
        metrics = self._predict(eval_dataset, metric_key_prefix, options).metrics
        self.log(metrics)
        self.notify("on_evaluate", metrics)
        if is_scheduled:
            self.run.position.validation_due = False
            if self.verdict.after_validation(self.state, self.control, metrics) or was_interrupted:
                self._save_checkpoint()
        return metrics

    def predict(
        self, test_dataset: Rows, ignore_keys: Any = None, metric_key_prefix: str = "test", **options: Any
    ) -> Any:
        """Return the scores of `evaluate`, with each row's token ids, a checker's score or an extractor's entities."""
        output = self._predict(test_dataset, metric_key_prefix, options)
        self.notify("on_predict", output.metrics)
        return output

    def hyperparameter_search(
        self, hp_space: Any = None, compute_objective: Any = None, n_trials: int = 20, direction: Any = None, **kw: Any
    ) -> Any:
        """Search as `Trainer` does, by `metric_for_best_model`. Trial N is a new run, in `output_dir/run-N`."""
        if self.setup.is_chat or self.STAGE == "PPO":
            raise ErosError("hyperparameter_search is not offered for PPO or for a chat model. Run each trial anew.")
        self.model_init = lambda: self.model  # `Trainer` asks for one. Each trial builds its own model instead.
        objective = compute_objective or (lambda metrics: metrics[best_metric_name(self.args)])
        direction = direction or ("maximize" if self.args.greater_is_better else "minimize")
        return super().hyperparameter_search(hp_space, objective, n_trials, direction, **kw)

    def save_model(self, output_dir: str | Path | None = None, _internal_call: bool = False) -> None:
        """Write a folder that the commands and the next stage load by its path alone. Every rank must call this."""
        self.saver.save_model(Path(output_dir or self.setup.args.output_dir), self.state)

    def create_model_card(
        self, language: Any = None, license: Any = None, tags: Any = None, model_name: Any = None, **unknown: Any
    ) -> None:
        """Write `README.md` in `output_dir`, with `model_name` as its title. Later saves keep what is given here."""
        refuse_arguments("create_model_card", unknown, advice="Add it to the README.md that this writes.")
        self.saver.write_card(self.state, language=language, license=license, tags=tags, title=model_name)

    def init_hf_repo(self, token: str | None = None, private: bool | None = None) -> None:
        """`Trainer` calls this at once under `push_to_hub`, so that a wrong token shows before training."""
        args = self.setup.args
        with distributed.synchronized_errors():
            if distributed.is_main_process() and not args.dry_run:
                sharing.make_repository(self.saver.repo_id, private or args.hub_private_repo, token or args.hub_token)

    def push_to_hub(self, commit_message: str | None = None, *, token: str | None = None, **unknown: Any) -> str:
        """Upload the model to `hub_model_id`, where it loads by that name, and return its address."""
        refuse_arguments("push_to_hub", unknown, advice="Set hub_model_id and hub_private_repo in the config.")
        self.notify("on_push_begin")
        with TemporaryDirectory() as scratch:
            self.saver.save_model(Path(scratch), self.state)
            return self.saver.push(Path(scratch), commit_message, token)

    def save_metrics(self, split: str, metrics: dict[str, float], combined: bool = True) -> None:
        """`Trainer` writes over `eval_results.json`, which a later run must still be able to replace."""
        is_record = split == "eval" and distributed.is_main_process()
        with recording(self.saver.folder, RESULTS_FILE) if is_record else nullcontext():
            super().save_metrics(split, metrics, combined)

    def end(self) -> None:
        distributed.disconnect()
        super().end()

    def get_train_dataloader(self) -> Any:
        return shield_workers(super().get_train_dataloader())

    def get_batch_samples(self, epoch_iterator: Iterator[Any], num_batches: int, device: torch.device) -> Any:
        batches, count = super().get_batch_samples(epoch_iterator, num_batches, device)
        return batches, step_counts(batches, self.accelerator, otherwise=count)

    def training_step(self, model: nn.Module, inputs: dict[str, Any], num_items_in_batch: Any = None) -> Any:
        return sum(self.micro_batches.run(model, inputs, num_items_in_batch, partial(super().training_step, model)))

    def get_decay_parameter_names(self, model: nn.Module) -> list[str]:
        return [name for name, weights in model.named_parameters() if weights.ndim > 1]

    def create_optimizer(self, model: nn.Module | None = None) -> Any:
        if self.optimizer is None:
            model = model or self.gatherer.model
            with as_eros_error("the optimizer cannot be built", "Leave optim out.", ImportError, TypeError, ValueError):
                kind, options = self.optimizer_cls_and_kwargs or self.get_optimizer_cls_and_kwargs(self.args)
                decayed = set(self.get_decay_parameter_names(model))
                self.optimizer: Any = build_optimizer(model, decayed, self.setup.args, kind, options)
        return self.optimizer

    def log(self, logs: dict[str, Any], start_time: float | None = None) -> None:
        super().log(self.run.completed_logs(logs, self.state), start_time)

    def notify(self, event: str, *details: Any) -> None:
        self.control: Any = getattr(self.callback_handler, event)(self.args, self.state, self.control, *details)

    # A stage gives `load` for `resolve`, and `set_up` for `_build`. It may override these hooks.

    read_weights: Any = staticmethod(loader.load_weights)
    write_model: Any = staticmethod(writer.save_model)
    validation_loss: Any = None

    def validate(self, model: Any, rows: Rows | None, **options: Any) -> PredictionOutput:
        """Score `rows`, or else the validation data. Under sharding, a hook's `model` is a gathered copy."""
        run = validation.Validation(self.setup, self.state, self.notify, is_in_run=self.run.is_running and rows is None)
        return run(model, self.eval_dataset if rows is None else rows, options, self.validation_loss)

    def start_stage(self, checkpoint: Path | None) -> None:
        """Begin a run. The checkpoint's weights are not loaded yet, so the model is still the starting one."""

    def save_stage(self, folder: Path) -> None:
        """Add the stage's own state to a checkpoint, on the first rank."""

    def _build(self, request: Request, user_callbacks: Sequence[Any]) -> None:
        """Resolve the options, set the run up, and initialize the parent."""
        self._request = request
        self.setup: Setup = self.set_up(resolve(request, self.load), request.inputs)
        self.run = RunCallback(self.setup, self.STAGE)
        self.verdict = VerdictCallback(self.setup, check_metric=not self.compute_metrics)
        self.gatherer = shards.Gatherer(self.setup.policy or self.setup.model, self.setup.args.device)
        self.saver = Saver(self.setup, self.STAGE, self.gatherer, self.write_model, self.read_weights, self.save_stage)
        ours = [self.run, MetricsFile(), Progress(self.SHOWN), self.verdict, *self.setup.callbacks]
        kept = {name: value for name, value in vars(self).items() if name in _KEPT_ATTRIBUTES}
        arguments = self.setup.trainer_arguments() | {"optimizers": request.inputs.optimizers}
        with as_eros_error(f"{self.STAGE} cannot start", "Check the options.", ImportError, RuntimeError, ValueError):
            super().__init__(callbacks=[*ours, *user_callbacks], **arguments)
        self.__dict__.update(kept, eval_dataset=self.setup.validation)
        self._own_callbacks = replace_stock_callbacks(self.callback_handler, user_callbacks)
        if not self.setup.is_chat:  # eros's losses are shares of the step's, which `Trainer` must not divide again.
            self.loss_is_scaled_for_ga = True
        self.is_sharded = shards.check_sharding(self.accelerator, self.setup.model, self.optimizer)

    @contextmanager
    def _running(self, wanted: Any, trial: Any = None) -> Iterator[Path | None]:
        """Surround the loop. Yield the checkpoint to resume from, whose weights are loaded already."""
        wanted = self.setup.args.resume_from_checkpoint if wanted is None else wanted
        request = self._request.revised(self.setup, wanted, trial, getattr(self, "hp_space", None))
        if request.differs_from(self._request, self.setup):
            self._build(request, [kept for kept in self.callback_handler.callbacks if kept not in self._own_callbacks])
        with checkpoints.locked(self.setup.args):
            self.run.plan(request.checkpoint, bool(wanted), self.is_sharded, self.is_deepspeed_enabled)
            self.start_stage(request.checkpoint)
            self.saver.load_weights(request.checkpoint)
            self.gatherer.before_training(self.setup.args, self.is_sharded)
            self.optimizer = self.create_optimizer() or self.optimizer  # An override may set it, return it, or both.
            complete_optimizer(self.optimizer, self.gatherer.model)
            if self.setup.args.dry_run:
                with self._in_loop(), dry_run(self, partial(self._predict, prefix="eval", options={})):
                    yield request.checkpoint
                return
            with signals.caught():
                with self._in_loop(), self.run.saving_if_stopped(self._save_checkpoint, self.notify):
                    yield request.checkpoint
                step, best, verdict = self.verdict.conclude(self.state)
                self.saver.load_weights(best, step)
                self.save_model()
            minutes = (monotonic() - self.run.began) / 60
            log.info(f"Saved the model of step {step} in {self.saver.folder}, after {minutes:.1f} minutes of training.")
            results = verdict.to_dict() if verdict else {}
            if self.setup.sample_size:
                results["all_rows"] = self._validate_all_rows()
            self.saver.finish(self.state, results, self.callback_handler)

    def _validate_all_rows(self) -> dict[str, float]:
        """Score the saved model. The scores stay out of the log's history, where those of the sample are compared."""
        log.info(f"Validating the saved model on all {len(self.eval_dataset)} rows.")
        scores = self.run.completed_logs(self._predict(None, "eval", {}).metrics, self.state)
        log.info(f"On all rows: {shown_numbers(scores, self.SHOWN)}")
        return scores

    @contextmanager
    def _in_loop(self) -> Iterator[None]:
        own = self.args
        self.args: Any = self.run.loop_arguments(own)
        # Accelerate keeps one precision and one kind of sharding for the process, until new arguments are made.
        TrainingArguments(use_cpu=own.use_cpu, ddp_backend=own.ddp_backend, ddp_timeout=own.ddp_timeout)
        self.create_accelerator_and_postprocess()
        shards.check_sharding(self.accelerator, self.setup.model)
        self.micro_batches = MicroBatches(self.setup, self.data_collator, self.accelerator, self.run.terms)
        casts = own.device.type == "cpu" and own.mixed_precision == "bf16" and has_frozen_encoder(self.setup.args)
        try:
            with self.setup.model.backbone.frozen_weights_in(torch.bfloat16) if casts else nullcontext():
                yield
        finally:
            self.args = own

    def _predict(self, rows: Rows | None, prefix: str, options: dict[str, Any]) -> PredictionOutput:
        with self.gatherer.gathered() as model:
            return validation.with_metrics(self.validate(model, rows, **options), self.compute_metrics, prefix)

    # These hooks and `_get_train_sampler` are private to `Trainer`, so pyproject.toml pins transformers.

    def _save_checkpoint(self, model: Any = None, trial: Any = None) -> None:
        engine = self.model_wrapped if self.is_deepspeed_enabled else None
        with checkpoints.new_checkpoint(self.saver.folder, self.state, self.run.note_save(self.state)) as folder:
            self.saver.save_model(folder, self.state, is_checkpoint=True)
            save_optimizer(folder, self.setup.args, self.optimizer, self.lr_scheduler, self.accelerator, engine)

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        """`_running` has loaded the weights, before any sharding."""

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        if checkpoint:
            resume_optimizer(self.optimizer, self.lr_scheduler, Path(checkpoint), not self.is_deepspeed_enabled)


def init_without_model(
    self: RunMixin,
    *,
    args: RunConfig | None = None,
    train_dataset: Rows | None = None,
    eval_dataset: Rows | None = None,
    callbacks: Any = None,
    compute_metrics: Any = None,
    optimizers: tuple[Any, Any] = (None, None),
    optimizer_cls_and_kwargs: Any = None,
    **options: Any,
) -> None:
    """Build a trainer whose config alone names its model. This is the checker's and the extractor's `__init__`."""
    options.update(callbacks=callbacks, optimizers=optimizers, optimizer_cls_and_kwargs=optimizer_cls_and_kwargs)
    RunMixin.__init__(self, None, None, args, train_dataset, eval_dataset, compute_metrics=compute_metrics, **options)
