"""Saves a run's model with its records, in `output_dir` or a checkpoint, and uploads it."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from transformers import TrainerControl, TrainerState
from transformers.trainer_callback import CallbackHandler

from eros import distributed
from eros.data.run_options import CONFIG_FILE
from eros.generation import cards
from eros.model import sharing
from eros.model.folder import CARD_FILE, RESULTS_FILE, RUN_FILES, VALUE_HEAD_FILE
from eros.model.lora import has_adapter
from eros.model.manifest import refuse_foreign, write_record
from eros.model.writer import save_merged
from eros.training import checkpoints, records
from eros.training.setup import Setup
from eros.training.shards import Gatherer
from eros.training.verdict import validations
from eros_extraction.errors import ErosError


@dataclass
class Saver:
    """Every rank must make the same calls, and the first rank writes."""

    setup: Setup
    stage: str
    gatherer: Gatherer
    write_model: Callable[[Any, Path], None]
    read_weights: Callable[[Any, Path], None]
    save_stage: Callable[[Path], None]
    card_options: dict[str, Any] = field(default_factory=dict)
    step: int | None = None
    """Once a run has ended, this is the step whose weights the model holds."""

    @property
    def folder(self) -> Path:
        return Path(self.setup.args.output_dir)

    @property
    def repo_id(self) -> str:
        return self.setup.args.hub_model_id or self.folder.resolve().name

    def save_model(self, folder: Path, state: TrainerState, is_checkpoint: bool = False) -> None:
        with self.gatherer.gathered(to_save=True) as model, checkpoints.explaining_failures(folder):
            if distributed.is_main_process():
                if not all(weights.isfinite().all() for weights in model.parameters() if weights.requires_grad):
                    raise ErosError(f"step {state.global_step} left weights that are not finite. Lower learning_rate.")
                refuse_foreign(folder, [CONFIG_FILE, CARD_FILE, VALUE_HEAD_FILE])
                if self.setup.is_chat and has_adapter(model) and not is_checkpoint:
                    save_merged(model, folder, self.setup.args.dtype)
                else:
                    self.write_model(model, folder)
                if is_checkpoint:
                    self.save_stage(folder)
                self._write_records(folder, state, is_checkpoint)

    def load_weights(self, checkpoint: Path | None, final_step: int | None = None) -> None:
        """Put the checkpoint's weights, if there is one, into the model. At a run's end, note their step."""
        self.step = final_step
        if checkpoint:
            with self.gatherer.gathered(write_back=True) as model, distributed.synchronized_errors():
                self.read_weights(model, checkpoint)

    def write_card(self, state: TrainerState, **given: Any) -> None:
        self.card_options |= {name: value for name, value in given.items() if value}
        if distributed.is_main_process():
            refuse_foreign(self.folder, RUN_FILES)
            self._write_records(self.folder, state)

    def finish(self, state: TrainerState, results: dict[str, Any], handler: CallbackHandler) -> None:
        """Write the results beside the saved model, and send the model to the Hub and to W&B if that was asked for."""
        with distributed.synchronized_errors():  # This also makes a next stage, on any rank, find all the files.
            if distributed.is_main_process():
                checkpoints.prune(self.setup.args, state)
                if history := validations(state):
                    kept = {"step": self.step, "start": history.get(0), "saved": history.get(self.step or 0)}
                    write_record(self.folder, RESULTS_FILE, (json.dumps(kept | results, indent=2) + "\n").encode())
                for tracker in handler.callbacks:
                    if isinstance(tracker, records.WandbFolderCallback):
                        tracker.log_model(self.folder, self.setup.args.hub_include_terms)
        if self.setup.args.push_to_hub:
            handler.on_push_begin(self.setup.args, state, TrainerControl())
            self.push(self.folder)

    def push(self, folder: Path, message: str | None = None, token: str | None = None) -> str:
        args = self.setup.args
        options = args.hub_private_repo, args.hub_include_terms, message, token or args.hub_token
        return distributed.on_main_process(lambda: sharing.push(folder, self.repo_id, *options))

    def _write_records(self, folder: Path, state: TrainerState, is_checkpoint: bool = False) -> None:
        records.write_config(folder, self.setup.args)
        card = cards.describe(self.setup.model, is_checkpoint)
        scores = validations(state).get(state.global_step if self.step is None else self.step, {})
        cards.write_card(folder, card, self.setup.args.model_name_or_path, self.stage, scores, self.card_options)
