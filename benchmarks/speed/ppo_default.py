"""Time a step of PPO at its defaults, with its rewards. There is no other side: run this on two commits to compare.

`host` takes the step with random models of the real depth and a tiny width, so that the time is what Python would keep
a GPU waiting. Its samples are set to be parts of their documents' sentences, as a trained model's mostly are.
"""

import random
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from safetensors.torch import save_model
from transformers import AutoConfig, AutoModel, AutoModelForSeq2SeqLM, AutoModelForSequenceClassification, AutoTokenizer

from benchmarks.speed.ppo_eros import Stopwatch
from benchmarks.speed.timing import DEFAULT_MODEL, Figures, first_examples
from eros import PPOConfig, PPOTrainer
from eros.data.batches import padded
from eros.generation.sampler import sample_rollouts
from eros.model.loader import load_model
from eros.training.ppo import rollouts
from eros_extraction.sentences import split_sentences
from eros_rewards.claims.entailment import BASE_MODEL, HEAD_FILE, SHIPPED, CheckerSettings

DOCUMENTS = 8
HOST_STEPS = 4
_WIDTH = 16
_VOCABULARY = 3000


def measure(file: Path, name: Any = DEFAULT_MODEL, steps: int = 1, **options: Any) -> Figures:
    """Return the seconds of the last of some `steps`, each of which has new documents."""
    rows = [{"document": row.document, "summary": row.summary} for row in first_examples(file, DOCUMENTS * steps)]
    with tempfile.TemporaryDirectory() as folder:
        args = PPOConfig(output_dir=folder, max_steps=steps, save_strategy="no", eval_strategy="no", **options)
        trainer = PPOTrainer(name, args=args, train_dataset=rows, callbacks=[watch := Stopwatch()])
        trainer.train()
    return {"seconds": watch.seconds, "summary_tokens": trainer.state.log_history[steps - 1]["completions/mean_length"]}


def host(file: Path, name: str = DEFAULT_MODEL) -> Figures:
    texts = [row.document for row in first_examples(file, DOCUMENTS * HOST_STEPS)]
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        model = load_model(str(_narrowed(name, AutoModelForSeq2SeqLM, folder / "policy", texts)))
        model.set_head("mixture", relevance=False)
        settings = CheckerSettings.read(SHIPPED)
        encoder = _narrowed(settings.sentence_encoder or "", AutoModel, folder / "encoder")
        checker = _narrowed(BASE_MODEL, AutoModelForSequenceClassification, folder / "checker")
        replace(settings, sentence_encoder=str(encoder)).write(checker)
        save_model(torch.nn.Linear(_WIDTH, 2), str(checker / HEAD_FILE))
        rewards = ["default", {"name": "supported_facts", "weight": 2, "args": {"checker": str(checker)}}]
        with patch.object(rollouts, "sample_rollouts", _quoting):
            return measure(file, model, HOST_STEPS, rewards=rewards, freeze_encoder=True, max_target_length=64)


def _narrowed(name: str, auto_class: Any, folder: Path, texts: list[str] | None = None) -> Path:
    """Save a random model with the layers of `name`. With `texts`, it gets a small vocabulary fitted to them."""
    tokenizer = AutoTokenizer.from_pretrained(name)
    tokenizer = tokenizer.train_new_from_iterator(texts, _VOCABULARY) if texts else tokenizer
    config = AutoConfig.from_pretrained(name, vocab_size=len(tokenizer), dtype="float32")
    for option in vars(config):
        if option.endswith(("d_model", "hidden_size", "ffn_dim", "intermediate_size")):
            setattr(config, option, _WIDTH)
        elif option.endswith("attention_heads"):
            setattr(config, option, 1)
    auto_class.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def _quoting(model: Any, sources: Any, documents: torch.Tensor, *more: Any) -> tuple[torch.Tensor, ...]:
    """Sample as usual, and then put two sentences of the source, each without one word, in place of each sample."""
    sample_rollouts(model, sources, documents, *more)
    rng = random.Random(0)
    tokenizer = model.vocabulary.tokenizer
    summaries = []
    for ids in sources.ids[documents].clamp(min=0):
        sentences = split_sentences(tokenizer.decode(ids, skip_special_tokens=True))[:4]
        picked = [sentence.split() for sentence in rng.sample(sentences, min(2, len(sentences)))]
        for words in picked:
            del words[rng.randrange(len(words))]
        tokens = model.vocabulary.tokenize(" ".join(word for words in picked for word in words))[0]
        summaries.append([*tokens, model.vocabulary.end_id])
    actions = padded(summaries)
    return actions, *torch.zeros(2, *actions.shape)
