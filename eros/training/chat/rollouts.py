"""What TRL's trainers of stage two get from eros: the prompts, their order, and one reward.

That reward is the score which PPO would give, so weights and their aggregation act alike in both families.
"""

import math
from collections.abc import Iterator, Sequence
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import Any

import trl
from datasets import Dataset
from torch.utils.data import Sampler
from transformers import TrainerCallback
from trl.models import prepare_deepspeed, prepare_fsdp
from trl.trainer.utils import add_fused_lm_head

from eros import distributed
from eros.data.arrow_cache import lazy_map
from eros.data.chat import TEMPLATE_OPTIONS
from eros.evaluation.metrics import Scores, means
from eros.generation.summary import expand_copies
from eros.model.lora import has_adapter
from eros.terminal import log
from eros.training.chat.options import check_options, fitting_batches, trl_arguments
from eros.training.inputs import Rows, read_inputs
from eros.training.ppo import checkpoints
from eros.training.ppo.config import PPOConfig
from eros.training.ppo.monitor import SHOWN, PPOMonitor
from eros.training.ppo.rollouts import shuffled_rows
from eros.training.ppo.scores import summary_scores
from eros.training.rewards import RewardTask
from eros.training.start import Model, weights_fingerprint
from eros_extraction.errors import ErosError

_KL_COEF = 0.05
_PLAIN_SAMPLING = {
    "num_beams": 1,
    "no_repeat_ngram_size": 0,
    "min_new_tokens": 0,
    "length_penalty": 1.0,
    "encoder_repetition_penalty": 1.0,
}
"""Or `generate` would take these from the settings that the model is saved with."""
_CPU_PREFILL_TOKENS = 64
"""TRL reads all of a step's prompts in one batch. Read whole, they would take more memory than training does."""


class GroupSampler(Sampler[int]):
    """As TRL's `RepeatSampler`, which drops an epoch's last rows, and shuffles a resumed run differently."""

    def __init__(self, size: int, args: Any) -> None:
        self.size = size
        self.args = args
        self.documents = args.generation_batch_size // args.num_generations
        self.batches = math.ceil(size / self.documents)
        self.repeats = args.num_iterations * args.steps_per_generation
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return self.batches * self.args.generation_batch_size * self.repeats

    def __iter__(self) -> Iterator[int]:
        count = self.batches * self.documents
        rows = shuffled_rows(self.epoch * count, count, self.size, self.args.seed)
        for at in range(0, count, self.documents):
            batch = [row for row in rows[at : at + self.documents] for _ in range(self.args.num_generations)]
            yield from batch * self.repeats


class ChatRollouts(TrainerCallback):
    """It takes the arguments of `PPOTrainer`. As a callback, it adds to TRL's logs the numbers that PPO has."""

    def __init__(
        self,
        algorithm: str,
        model: Model | None = None,
        reward_funcs: Any = None,
        args: PPOConfig | None = None,
        train_dataset: Rows | None = None,
        eval_dataset: Rows | None = None,
        *,
        processing_class: Any = None,
        peft_config: Any = None,
        **options: Any,
    ) -> None:
        args, train, validation = read_inputs(args or PPOConfig(), model, train_dataset, eval_dataset)
        self.args = args
        self.algorithm = algorithm
        self.config = getattr(trl, f"{algorithm}Config")
        self.options = options
        check_options(args, model, self.config, options)
        _resolve(args, algorithm.lower())
        log.info(f"This is a chat model, and TRL has no PPO, so its {algorithm}Trainer takes the steps.")
        self.task = RewardTask(args, model, train, validation, processing_class, peft_config, reward_funcs, True)
        self.monitor = PPOMonitor(self.task)
        self.state = checkpoints.PPOState(args.kl_coef, weights_fingerprint(self.task.model))
        pretrained = self.task.model.backbone.pretrained
        self._reference = deepcopy(pretrained) if args.kl_coef and not has_adapter(self.task.model) else None
        self._unlogged: list[Scores] = []
        # Each rank is shown a row once for each rollout and micro-batch, and one step ahead.
        self._row = lru_cache(2 * args.per_device_train_batch_size)(self.task.train_dataset.__getitem__)

    def trainer_arguments(self) -> dict[str, Any]:
        args = self.args
        rollouts = args.per_device_train_batch_size * args.num_generations
        # Sharded ranks must make as many passes as each other, whatever the lengths of their prompts.
        in_parts = args.device.type == "cpu" and distributed.world_size() == 1
        sampling = _PLAIN_SAMPLING | {"prefill_chunk_size": _CPU_PREFILL_TOKENS if in_parts else None}
        arguments = trl_arguments(
            self.task,
            self.config,
            **fitting_batches(self.task, rollouts // args.gradient_accumulation_steps),
            num_generations=args.num_generations,
            max_completion_length=self.task.model.max_target_length,
            temperature=args.temperature,
            cache_implementation=args.cache_implementation,
            beta=0.0,  # See `attach`.
            epsilon=args.cliprange,
            disable_dropout=True,
            chat_template_kwargs=TEMPLATE_OPTIONS,
            generation_kwargs=None if (args.trl_options or {}).get("use_vllm") else sampling,
        )
        rows = Dataset.from_dict({"row": range(len(self.task.train_dataset))})
        rows = lazy_map(rows, lambda batch: batch | {"prompt": list(map(self._messages, batch["row"]))})
        arguments |= {"task": self.task, "stage": self.algorithm, "shown": SHOWN}
        return arguments | {"reward_funcs": self.total, "train_dataset": rows} | self.options

    def attach(self, trainer: Any) -> None:
        """Give TRL its reference. It would load one by the model's name, under which there may be other weights."""
        trainer.callback_handler.callbacks.insert(0, self)  # Before the trackers.
        trainer.add_callback(self.monitor)
        trainer.beta = trainer.args.beta = self.args.kl_coef
        if self._reference is not None:
            in_fp32 = getattr(trainer.args, "cast_lm_head_to_fp32", False)
            add_fused_lm_head(self._reference, temperature=self.args.temperature, cast_lm_head_to_fp32=in_fp32)
            if trainer.is_sharded:
                prepare = prepare_deepspeed if trainer.is_deepspeed_enabled else prepare_fsdp
                trainer.ref_model = prepare(self._reference.eval(), trainer.accelerator)
            else:
                trainer.ref_model = trainer.accelerator.prepare_model(self._reference.eval(), evaluation_mode=True)
        with trainer.whole.gathered() as model, distributed.synchronized_errors():
            self.task.trial_samples(model, trainer.state, 2)  # A broken reward should fail before anything is written.

    def total(self, completion_ids: Sequence[list[int]], row: Sequence[int], trainer_state: Any, **unused: Any) -> Any:
        with distributed.alone():
            rows = list(map(self._row, row))
            completions = expand_copies(self.task.model.vocabulary, self.task.extractor, rows, completion_ids)
            samples, metrics = self.task.score(completions, trainer_state)
        documents = distributed.gather_list(rows[:: self.args.num_generations])
        logs = self.monitor.sample_logs(documents, distributed.gather_list(samples), distributed.gather_list(metrics))
        self._unlogged.append(logs)
        self.state.documents += len(documents)
        return summary_scores(samples, self.task.rewards, self.args)[0].tolist()

    def on_log(self, args: Any, state: Any, control: Any, logs: Scores, **kwargs: Any) -> None:
        if "loss" not in logs:
            return
        dropped = ("rewards/", "step_time")
        ours = {name: value for name, value in logs.items() if not name.startswith(dropped)}
        ours |= means(self._unlogged) | {"loss/policy_avg": logs["loss"], "objective/kl_coef": self.args.kl_coef}
        if (kl := logs.get("kl")) is not None and (length := logs.get("completions/mean_length")):
            ours["objective/kl"] = kl * length
        self._unlogged.clear()
        logs.clear()
        logs |= {name: value for name, value in ours.items() if value is not None}
        state.log_history[-1] = logs | {"step": state.global_step}

    def start(self, checkpoint: Path | None) -> None:
        self.state = checkpoints.start_state(self.task.args, self.state.reference, checkpoint)

    def save(self, folder: Path) -> None:
        checkpoints.save_state(folder, self.state)

    def _messages(self, at: int) -> list[dict[str, str]]:
        """The request that the row's source is the tokens of."""
        row = self._row(at)
        model: Any = self.task.model
        text = model.vocabulary.message(model.settings.source_prefix, row.source.text(row.example.document))
        return [{"role": "user", "content": text}]


def _resolve(args: PPOConfig, estimator: str) -> None:
    if args.is_set("advantage_estimator") and args.advantage_estimator != estimator:
        raise ErosError(
            f"advantage_estimator is {args.advantage_estimator}, but TRL has no PPO for a chat model, and this is its "
            f"{estimator}. Set it to grpo or rloo."
        )
    if args.is_set("num_ppo_epochs") and args.num_ppo_epochs != 1:
        raise ErosError("num_ppo_epochs has no meaning for a chat model. Set TRL's num_iterations instead.")
    if args.num_generations < 2:
        raise ErosError("TRL compares a document's summaries. Set num_generations to 2 or more.")
    if (rollouts := args.per_device_train_batch_size * args.num_generations) % args.gradient_accumulation_steps:
        raise ErosError(f"gradient_accumulation_steps must divide a process's {rollouts} rollouts. Change it.")
    args.advantage_estimator = estimator
    args.num_ppo_epochs = 1
    if not args.is_set("kl_coef"):
        args.kl_coef = _KL_COEF
