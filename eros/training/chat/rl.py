"""Stage two for a chat model: TRL's `GRPOTrainer` or `RLOOTrainer`, on eros's rewards."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

import trl
from datasets import Dataset

from eros import distributed
from eros.data.chat import TEMPLATE_OPTIONS
from eros.evaluation.metrics import Scores
from eros.generation.summary import expand_copies
from eros.terminal import log
from eros.training.chat.trainer import ChatTrainer
from eros.training.ppo.scores import summary_scores
from eros.training.ppo.trainer import PPOTrainer
from eros.training.ppo.trajectory import sample_logs
from eros_extraction.errors import ErosError

_PLAIN_SAMPLING = {"num_beams": 1, "no_repeat_ngram_size": 0, "min_new_tokens": 0, "length_penalty": 1.0}
"""Or `generate` would take these from the settings that the model is saved with."""


class ChatRL(ChatTrainer, PPOTrainer):
    """TRL gets one reward, the score that PPO would give, so weights and their aggregation act alike."""

    def _adapt_to_family(self) -> None:
        args = self.args
        if not args.is_set("advantage_estimator"):
            args.advantage_estimator = "grpo"
        if args.advantage_estimator == "gae":
            raise ErosError("advantage_estimator is gae, but TRL has no PPO for a chat model. Set it to grpo or rloo.")
        if args.is_set("num_ppo_epochs") and args.num_ppo_epochs != 1:
            raise ErosError("num_ppo_epochs has no meaning for a chat model. Set TRL's num_iterations instead.")
        if args.num_generations < 2:
            raise ErosError("TRL compares a document's summaries. Set num_generations to 2 or more.")
        if (rollouts := args.per_device_train_batch_size * args.num_generations) % args.gradient_accumulation_steps:
            raise ErosError(f"gradient_accumulation_steps must divide a process's {rollouts} rollouts. Change it.")
        self._trl_name = self._stage = args.advantage_estimator.upper()
        super()._adapt_to_family()
        args.num_ppo_epochs, self._steps_per_batch = 1, args.trl_options.get("num_iterations", 1)
        self._scored = list[Any]()
        log.info(f"This is a chat model, and TRL has no PPO, so its {self._trl_name}Trainer takes the steps.")

    @property
    def _needs_reference(self) -> bool:
        return self.args.kl_coef > 0

    def _trl_trainer(self, config: Callable[..., Any]) -> Any:
        args, rollouts = self.args, self.args.per_device_train_batch_size * self.args.num_generations
        self._reference.release()
        # Each rank is shown a row once for each rollout and micro-batch, and one step ahead.
        self._row = lru_cache(2 * args.per_device_train_batch_size)(self.train_dataset.__getitem__)
        options = config(
            per_device_train_batch_size=rollouts // args.gradient_accumulation_steps,
            num_generations=args.num_generations,
            max_completion_length=self.model.max_target_length,
            temperature=args.temperature,
            cache_implementation=args.cache_implementation,
            beta=args.kl_coef,
            epsilon=args.cliprange,
            shuffle_dataset=False,
            chat_template_kwargs=TEMPLATE_OPTIONS,
            generation_kwargs=None if args.trl_options.get("use_vllm") else _PLAIN_SAMPLING,
        )
        rows = Dataset.from_dict({"row": range(self._epoch_rows)}).with_transform(
            lambda batch: batch | {"prompt": [self._messages(self._row(at)) for at in batch["row"]]}
        )
        return getattr(trl, f"{self._trl_name}Trainer")(
            self.model.backbone.pretrained,
            reward_funcs=self._total,
            args=options,
            train_dataset=rows,
            processing_class=self.processing_class,
        )

    def _total(self, completion_ids: Sequence[list[int]], row: Sequence[int], **unused: Any) -> list[float]:
        with distributed.synchronized_errors(), self._signals.abandonable():
            rows = list(map(self._row, row))
            samples, metrics = self._score(expand_copies(self.model.vocabulary, self._extractor, rows, completion_ids))
        self._scored = distributed.gather_object((samples, metrics))
        return summary_scores(samples, self._rewards, self.args)[0].tolist()

    def _step_logs(self, logs: Scores) -> Scores:
        logs = {name: value for name, value in logs.items() if not name.startswith("rewards/")}
        logs["loss/policy_avg"] = logs["loss"]
        if not self._scored:  # A further iteration over the same rollouts.
            return logs
        (samples, metrics), self._scored = (list(chain(*part)) for part in zip(*self._scored, strict=True)), []
        self._ppo_state.documents += self.get_total_train_batch_size()
        if (kl := logs.get("kl")) is not None:
            logs["objective/kl"] = kl * (logs["completions/mean_length"] or 0)
        logs |= self._reward_logs(samples, metrics) | sample_logs(samples, self.args)
        return logs | {"objective/kl_coef": self.args.kl_coef}
