"""Resolves a run's options, once: those that were given, then the checkpoint's, then defaults that suit the run.

The defaults follow from the model and the table. They are the same in a command and a program, and on every device.
"""

import math
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import wraps
from inspect import signature
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Self
from uuid import uuid4

import torch
from transformers import set_seed
from transformers.trainer_utils import number_of_arguments

from eros import distributed
from eros.data.columns import remembered_columns
from eros.data.run_options import CONFIG_FILE, plain, run_options
from eros.data.tables import Table
from eros.data.tagger_fit import foreign_language_of
from eros.data.trust import is_trusted_reward
from eros.limits import refuse_arguments
from eros.model.loader import is_chat_model
from eros.model.stored_extractor import refuse_foreign_code
from eros.terminal import log
from eros.training.checkpoints import find_checkpoint, read_position
from eros.training.config import RunConfig, SummarizerConfig
from eros.training.migrations import checkpoint_options
from eros.training.ppo.config import PPOConfig
from eros.training.records import ONE_LAUNCH_ONLY
from eros.training.setup import Inputs, Setup, read_tables
from eros.training.sft.config import SFTConfig
from eros.training.sft.reading import FOR_TRANSCRIPTS, TRANSCRIPT_MODEL, has_transcripts, reading_options
from eros.training.verdict import AT_THE_END, FEW_ROWS
from eros_extraction.errors import ErosError
from eros_extraction.loader import DEFAULT_EXTRACTOR
from eros_extraction.pretrained import pretrained_in
from eros_rewards.plugin import listed, with_defaults

Options = dict[str, Any]
Loader = Callable[[Any, Inputs, Table, Table | None], Setup]

MIN_WIDTH = 768
"""This is bart-base's width. A narrower model is quick to train, and has not been measured frozen or in bf16."""
LARGE_MODEL = 600e6
"""Above this many weights, training a whole decoder would take over 10 GB."""
_SMALL_TABLES = {SFTConfig: (600, 12), PPOConfig: (256, 2)}
"""On a small table, a stage takes the epochs that come nearest to this many rows in all, but at most this many."""
_FEWEST_ROWS_CHECKED = 20
"""A smaller table is a trial of the commands, which need not download the checker."""
_STEPS_PER_WARMUP_STEP = 12
_MIN_TARGET_LENGTH = 64
_T5_TYPES = ("t5", "mt5", "umt5", "longt5")
_CHAT_DEFAULTS = {"copy_head": "none", "unlikelihood_weight": 0.0, "num_ppo_epochs": 1}
_REWARDS_FOR_ENGLISH = {"claims", "supported_facts", "word_order"}
_REWARDS_OF_ENTITIES = {"entity", "src_p", "repetition"}
_REPLACES = {
    "train_file": "dataset_name dataset_config dataset_validation_split",
    "dataset_name": "train_file",
    "validation_file": "dataset_validation_split",
    "dataset_validation_split": "validation_file",
    "num_train_epochs": "max_steps",
    "bf16": "bf16_if_supported fp16",
    "fp16": "bf16 bf16_if_supported",
    "gradient_checkpointing": "activation_checkpointing",
}
"""When a resumed run is given one of these options, the run does not keep the options beside it."""
_FOLLOWED_BY = {
    "learning_rate": "head_learning_rate",
    "model_name_or_path": "model_revision extractor",
    "metric_for_best_model": "greater_is_better",
}
"""When a resumed run is given another value for one of these options, the options beside it are chosen anew."""


@dataclass(frozen=True)
class Request:
    """Holds all that was given for a run: the config, the trainer's other arguments, and where to resume."""

    given: RunConfig
    inputs: Inputs
    checkpoint: Path | None
    trial_folder: str | None = None

    @classmethod
    def of(cls, given: RunConfig, inputs: Inputs) -> Self:
        if inputs.model_init and inputs.model is not None:
            raise ErosError("model and model_init both give the model. Keep one.")
        checkpoint = find_checkpoint(given, given.resume_from_checkpoint)
        return cls(copy(given), _with_new_model(inputs, given.seed), checkpoint)

    def options(self) -> Options:
        """Return the options that were given, by the config or as the trainer's arguments, over the checkpoint's."""
        inputs = self.inputs
        tables = {"train_file": inputs.train, "validation_file": inputs.validation}
        anew = {name: None for name, rows in tables.items() if rows is not None} | self.given.given_options()
        name = str(inputs.model) if isinstance(inputs.model, str | Path) else None
        if isinstance(inputs.model, torch.nn.Module):
            name = pretrained_in(inputs.model).config.name_or_path or "a model in memory"
        passed = {"model_name_or_path": name, "rewards": inputs.rewards, "output_dir": self.trial_folder}
        anew |= {option: value for option, value in passed.items() if value is not None}
        return _kept_options(self.given, self.checkpoint, anew) | anew if self.checkpoint else anew

    def revised(self, setup: Setup, wanted: Any, trial: Any, hp_space: Any) -> Self:
        """Return the request for a call of `train`, with any options that were assigned to `trainer.args` since."""
        assigned = setup.args.assigned_options()
        options = self.given.given_options() | assigned
        inputs = self.inputs
        is_loaded = isinstance(inputs.model, torch.nn.Module)
        if trial is None:
            given = self.given.with_options(options) if assigned else self.given
            if self.trial_folder:
                return type(self)(given, _with_new_model(inputs, given.seed), find_checkpoint(given, wanted))
            inputs = replace(inputs, model=setup.model) if is_loaded else inputs  # The set-up changed it in place.
            return type(self)(given, inputs, find_checkpoint(setup.args, wanted))
        if is_loaded and not inputs.model_init:
            raise ErosError("each trial needs a new model. Pass the model's name, or model_init.")
        varied = trial if isinstance(trial, dict) else hp_space(trial)
        refuse_arguments("hyperparameter_search", varied, allowed=self.given.options())
        given = self.given.with_options(options | varied)
        folder = Path(given.output_dir, f"run-{uuid4().hex[:8] if isinstance(trial, dict) else trial.number}")
        return type(self)(given, _with_new_model(inputs, given.seed, trial), None, str(folder))

    def differs_from(self, earlier: Self, setup: Setup) -> bool:
        """Return whether this request needs another set-up than `setup`, which was made for the `earlier` one."""
        if self.trial_folder or earlier.trial_folder or earlier.checkpoint not in (None, self.checkpoint):
            return True
        if self.given.dry_run != earlier.given.dry_run:  # A dry run's set-up leaves the references unchecked.
            return True
        kept = self.options().items() if self.checkpoint != earlier.checkpoint else ()
        given = replace(self, checkpoint=None).options()
        return any(name not in given and plain(getattr(setup.args, name)) != value for name, value in kept)


def resolve(request: Request, load: Loader) -> Setup:
    """Return what `load` makes of the starting model and the tables, with the run's final config as `args`."""
    given = request.given
    requested = request.options()
    args = given.with_options(requested)
    train, validation = read_tables(args, request.inputs)
    defaults = _defaults_for_table(args, train, requested)
    if "rewards" in requested:
        requested["rewards"] = with_defaults(requested["rewards"], defaults.get("rewards", args.default("rewards")))
    setup = load(given.with_options(defaults | requested), request.inputs, train, validation)
    if setup.validation and not validation and len(setup.validation) < FEW_ROWS:
        defaults["eval_steps"] = AT_THE_END  # So few rows would pick the best checkpoint by chance.
    defaults |= _defaults_for_model(setup, request.inputs, requested) | _schedule(setup, requested)
    options = defaults | requested | _validation(setup, given, has_data=bool(validation or setup.validation))
    if setup.extractor:
        options["extractor"] = setup.extractor.spec
    chosen = {name: value for name, value in defaults.items() if name not in requested}
    return replace(setup, args=given.with_options(options), chosen=chosen)


def by_family(init: Callable[..., None], chat_trainer: Callable[[Options], str]) -> Any:
    """Return a `__new__` that hands a chat model to the named trainer. That is imported late, as TRL takes seconds."""

    @wraps(init)
    def new(cls: Any, *arguments: Any, **options: Any) -> Any:
        if "__new__" in vars(cls) and not options.get("model_init"):  # A user's subclass gets what it asked for.
            passed = signature(init).bind(cls, *arguments, **options).arguments
            given = passed.get("args") or cls.CONFIG()
            requested = Request.of(given, Inputs(cls.STAGE, passed.get("model"), passed.get("reward_funcs"))).options()
            model = passed.get("model") or requested.get("model_name_or_path", given.model_name_or_path)
            if is_chat_model(model, requested.get("model_revision")):
                return resolve_name(chat_trainer(requested))(*arguments, **options)
        return object.__new__(cls)

    return new


def _with_new_model(inputs: Inputs, seed: int, trial: Any = None) -> Inputs:
    if not (model_init := inputs.model_init):
        return inputs
    set_seed(seed)
    return replace(inputs, model=model_init(trial) if number_of_arguments(model_init) else model_init())


def _kept_options(given: RunConfig, checkpoint: Path, anew: Mapping[str, Any]) -> Options:
    """Return the options that a resumed run keeps, which are all but those given `anew` and what they replace."""
    recorded = checkpoint_options(checkpoint, given)
    dropped = [*anew, *ONE_LAUNCH_ONLY, "output_dir"]
    for name, value in anew.items():
        dropped += _REPLACES.get(name, "").split()
        dropped += _FOLLOWED_BY.get(name, "").split() if value != recorded.get(name) else []
    position = read_position(checkpoint)
    if not position.validation_data:
        dropped += ["eval_strategy", "eval_on_start"]
    if position.processes and "per_device_train_batch_size" in recorded:  # A step keeps its number of rows.
        rows = recorded["per_device_train_batch_size"] * position.processes
        recorded["per_device_train_batch_size"] = math.ceil(rows / distributed.world_size())
    kept = {name: value for name, value in recorded.items() if name not in dropped and value is not None}
    if "output_dir" not in anew and (checkpoint.parent / CONFIG_FILE).exists():
        kept["output_dir"] = str(checkpoint.parent)
    for spec in listed(kept.get("rewards")):
        if not is_trusted_reward(spec):
            raise ErosError(f"{checkpoint}: its run had the reward {spec}. Give that run's rewards again.")
    refuse_foreign_code(kept.get("extractor", DEFAULT_EXTRACTOR))
    return kept


def _defaults_for_table(args: RunConfig, train: Table, requested: Options) -> Options:
    """Choose the start, and the columns that it was trained on. Leave out what a foreign language cannot use."""
    remembered = remembered_columns([args.model_name_or_path])
    defaults: Options = {f"{role}_column": name for role, name in remembered.items() if name in train.header}
    defaults = {name: value for name, value in defaults.items() if name in args.options()}
    if not isinstance(args, SummarizerConfig):
        return defaults
    language = foreign_language_of(train, args.columns)
    if language or train.count < _FEWEST_ROWS_CHECKED:
        defaults["checker"] = "none"
    if isinstance(args, SFTConfig) and not args.repair_references:  # That asks for the references as they are.
        defaults["check_references"] = False
    if not language:
        return defaults | (_start(train, args, requested) if isinstance(args, SFTConfig) else {})
    if isinstance(args, SFTConfig):
        defaults |= {"repair_references": False, "unlikelihood_weight": 0.0}
        left_out = [name for name in ("repair_references", "unlikelihood_weight") if name not in requested]
    else:
        extractor = args.extractor or run_options(Path(args.model_name_or_path)).get("extractor", DEFAULT_EXTRACTOR)
        unfit = _REWARDS_FOR_ENGLISH | (_REWARDS_OF_ENTITIES if str(extractor).startswith("spacy:en_") else set())
        takes_defaults = "default" in listed(requested.get("rewards", "default"))
        names = {spec: spec.partition("=")[0] for spec in args.default("rewards") if takes_defaults}
        defaults["rewards"] = [spec for spec, name in names.items() if name not in unfit]
        left_out = [name for name in names.values() if name in unfit]
    if left_out:
        log.warning(
            f"{train.source} is not all in English ({language}), so the defaults leave out what needs English: "
            f"{', '.join(left_out)}."
        )
    return defaults


def _start(train: Table, args: SFTConfig, requested: Options) -> Options:
    """Start from an instruction-tuned model if the documents are transcripts."""
    if requested.get("model_name_or_path", TRANSCRIPT_MODEL) != TRANSCRIPT_MODEL:
        return {}
    if not has_transcripts(train, args.columns):
        return {}
    if "model_name_or_path" not in requested:
        why = f"tells speakers apart better than {args.model_name_or_path}"
        log.info(f"The documents are transcripts, so the run starts from {TRANSCRIPT_MODEL}, which {why}.")
    return {"model_name_or_path": TRANSCRIPT_MODEL, **FOR_TRANSCRIPTS}


def _defaults_for_model(setup: Setup, inputs: Inputs, requested: Options) -> Options:
    """Choose the precision, what is frozen, the learning rates and the lengths."""
    args = setup.args
    config = pretrained_in(setup.model).config
    is_wide = config.get_text_config(decoder=True).hidden_size >= MIN_WIDTH
    has_lora = args.use_peft or inputs.peft_config is not None
    has_precision = args.bf16 is not None or args.fp16 or args.mixed_precision != "no"
    defaults: Options = {"bf16_if_supported": is_wide and not has_precision}
    if args.fp16 and args.use_cpu:
        log.warning("Accelerate has no fp16 on a CPU, so this run is in fp32. Try --bf16.")
    is_large = sum(weights.numel() for weights in setup.model.parameters()) > LARGE_MODEL
    can_freeze = isinstance(args, SFTConfig | PPOConfig) and not setup.is_chat
    if is_large and isinstance(args, SummarizerConfig) and not (has_lora or setup.is_chat or "use_peft" in requested):
        defaults["use_peft"] = has_lora = True
    rate = args.learning_rate * (10 if has_lora else 1)
    if isinstance(args, SummarizerConfig):
        defaults["freeze_encoder"] = can_freeze and is_wide and (is_large or not has_lora)
        defaults["max_source_length"] = setup.model.settings.max_source_length
        defaults["max_target_length"] = setup.model.max_target_length
    if isinstance(args, SFTConfig):
        defaults |= _lengths(setup, requested)
        if (defaults | requested)["freeze_encoder"] and not has_lora:
            rate = 1e-4
        if is_large and has_lora and not setup.is_chat:
            defaults["adapter_weight"] = 0.5
    if isinstance(args, PPOConfig) and config.model_type in _T5_TYPES:
        # T5's weights are larger than BART's, and Adam's steps are not. At BART's rate it hardly moves.
        rate = 8e-4 if has_lora else 2e-4
        defaults |= {} if "learning_rate" in requested else {"head_learning_rate": 2e-4}
    defaults["learning_rate"] = rate = requested.get("learning_rate", rate)
    if setup.is_chat:
        for_chat = _CHAT_DEFAULTS | {"advantage_estimator": inputs.stage.lower()}
        return defaults | {name: value for name, value in for_chat.items() if name in args.options()}
    return {"head_learning_rate": max(rate, min(10 * rate, args.MAX_HEAD_LEARNING_RATE))} | defaults


def _lengths(setup: Setup, requested: Options) -> Options:
    """Let summaries be as long as the longest reference, and read as much of a document as the references need."""
    model = setup.model
    defaults: Options = {}
    if setup.args.max_target_length is None:
        longest = max(len(model.vocabulary.tokenize(example.summary or "")[0]) for example in setup.examples)
        wanted = max(longest + len(model.opening), _MIN_TARGET_LENGTH)
        defaults["max_target_length"] = min(wanted, model.target_limit or wanted)
    if not (setup.is_chat or model.settings.picker or requested.keys() & {"max_source_length", "pick_ratio"}):
        defaults |= reading_options(setup)
    return defaults


def _schedule(setup: Setup, requested: Options) -> Options:
    """Choose the rows per process, the epochs and the warm-up, so that any number of processes takes as many steps."""
    args = setup.args
    rows = len(setup.examples)
    processes = distributed.world_size()
    per_process = requested.get("per_device_train_batch_size", math.ceil(args.per_device_train_batch_size / processes))
    defaults: Options = {"per_device_train_batch_size": per_process}
    epochs = args.num_train_epochs
    if "num_train_epochs" not in requested and args.max_steps < 0:
        for stage, (wanted, most) in _SMALL_TABLES.items():
            if isinstance(args, stage) and not setup.is_chat:  # A chat model can summarize already.
                epochs = max(epochs, min(round(wanted / rows), most))
        if "per_device_train_batch_size" not in requested:  # A step may have grown, to give each process as many rows.
            epochs *= per_process * processes / args.per_device_train_batch_size
        defaults["num_train_epochs"] = float(epochs)
    if isinstance(args, SFTConfig):
        steps_per_epoch = math.ceil(rows / (per_process * processes * args.gradient_accumulation_steps))
        steps = args.max_steps if args.max_steps > 0 else math.ceil(epochs * steps_per_epoch)
        defaults["warmup_steps"] = steps // _STEPS_PER_WARMUP_STEP
    return defaults


def _validation(setup: Setup, given: RunConfig, has_data: bool) -> Options:
    """Return the options that depend on whether any validation rows are left, and refuse those that cannot act."""
    if not has_data and given.eval_strategy not in (None, "no"):
        raise ErosError("eval_strategy needs validation data. Give validation_file, or leave it out.")
    is_off = not has_data or given.eval_strategy == "no"
    if is_off and (given.early_stopping_patience or given.save_strategy == "best"):
        name = "early_stopping_patience" if given.early_stopping_patience else "save_strategy best"
        raise ErosError(f"{name} has no effect without validation. Give validation_file, or leave it out.")
    args = setup.args
    options: Options = {"eval_strategy": args.eval_strategy or "steps"}
    if not setup.validation:
        options = {"eval_strategy": "no", "eval_on_start": False, "early_stopping_patience": None}
    if args.save_strategy == "best":  # Each new best is saved under any strategy.
        options["save_strategy"] = "no"
    return options
