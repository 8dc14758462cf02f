"""Loads the models that say whether a passage supports a claim: NLI models, MiniCheck's, FactCG's and eros's own."""

import logging
import os
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import regex
import torch
from peft import PeftModel
from safetensors import SafetensorError
from safetensors.torch import load_model, save_model
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForSeq2SeqLM, AutoModelForSequenceClassification, AutoTokenizer

from eros_extraction.batching import batches_by_length
from eros_extraction.errors import as_eros_error
from eros_extraction.plugins import import_function
from eros_extraction.pretrained import (
    choose_device,
    fastest_dtype,
    folder_for,
    load_pretrained,
    refuse_missing_weights,
    set_kernels,
)
from eros_extraction.sentence_encoder import load_sentence_encoder
from eros_extraction.speakers import with_ordinary_names
from eros_extraction.versioned import read_versioned, write_versioned
from eros_rewards.claims.calibration import Calibration, Scoring
from eros_rewards.claims.deberta import project_positions_once
from eros_rewards.claims.retrieval import Retrieve, Retriever, by_words
from eros_rewards.claims.scorer import ClaimScorer, Entails, Judgement
from eros_rewards.claims.served import ServedJudge, wide_view

log = logging.getLogger("eros")

BASE_MODEL = "MoritzLaurer/DeBERTa-v3-large-mnli-fever-anli-ling-wanli"
SHIPPED = Path(__file__).with_name("shipped")
"""This folder holds the default checker: an adapter for `BASE_MODEL`, a token head, and their settings."""
SMALL_MODEL = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"
_SMALL_THRESHOLD = 0.05
"""This threshold is for the plain `SMALL_MODEL`, and was chosen on validation rows."""
SETTINGS_FILE = "checker.json"
HEAD_FILE = "token_head.safetensors"
FORMAT_VERSION = 4
"""A field that an earlier version lacks takes its default."""

_MAX_TOKENS = 512
_CHUNK_TOKENS = {"minicheck": 400, "factcg": 550}
"""These models were built to read all of a document, in chunks of this size."""
_FACTCG_MAX_TOKENS = 2048
_FACTCG_PROMPT = (
    '{passage}\n\nChoose your answer: based on the paragraph above can we conclude that "{claim}"?\n\n'
    "OPTIONS:\n- Yes\n- No\nI think the answer is "
)
_FUNCTION = regex.compile(r"(?:.+\.py|\w+(?:\.\w+)+):\w+")
_MINICHECK_ANSWERS = [3, 209]
"""MiniCheck trained Flan-T5 to answer "unsupported" and "supported" with these tokens."""


@dataclass
class CheckerSettings(Scoring):
    kind: str
    """The kind is `nli`, `minicheck` or `factcg`, and decides how the model is prompted."""
    sentence_encoder: str | None = None
    """With a sentence encoder, evidence is found by meaning as well as by words."""
    name_speakers: bool = False
    """The model reads ordinary names in place of speakers such as `#Person1#`."""
    marks: bool = False
    """The checker has a token head, which marks the evidence in a passage, and the wrong words in a claim."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        fields = read_versioned(folder / SETTINGS_FILE, FORMAT_VERSION)
        weights = fields.pop("calibration", None)
        return cls(**fields, calibration=None if weights is None else Calibration(**weights))

    def write(self, folder: Path) -> None:
        write_versioned(folder / SETTINGS_FILE, FORMAT_VERSION, asdict(self))

    def retriever(self, device: torch.device, quick: bool = False) -> Retrieve:
        if self.sentence_encoder is None:
            return by_words
        encode = load_sentence_encoder(self.sentence_encoder, str(device), "the checker", fastest_dtype(device))
        return Retriever(encode, quick)


class EntailmentModel(nn.Module):
    """Wraps a checker's model. `forward` gives the logit of "supported" for tokens, and `judgements` takes texts."""

    def __init__(self, name: str, settings: CheckerSettings, dtype: Any = torch.float32, head_in: str = "") -> None:
        super().__init__()
        self.settings = settings
        config = AutoConfig.from_pretrained(name)
        self.tokenizer = AutoTokenizer.from_pretrained(name, padding_side="right")
        if any(part.endswith("ForTokenClassification") for part in config.architectures or ()):
            raise ValueError("it labels tokens, and not claims")
        labels = {str(label).casefold(): at for at, label in sorted((config.id2label or {}).items())}
        self.label = labels.get("entailment", labels.get("supported"))
        if settings.kind != "nli":  # MiniCheck and FactCG have two labels, the second "supported".
            self.label = 1 if list(labels)[1:] in (["label_1"], ["1"], ["supported"], ["entailment"]) else None
        if self.label is None:
            raise ValueError(f"its labels are {', '.join(labels)}, so it is no {settings.kind} model")
        self.contradiction = labels.get("contradiction")
        self.generative = settings.kind == "minicheck" and config.is_encoder_decoder
        auto_class = AutoModelForSeq2SeqLM if self.generative else AutoModelForSequenceClassification
        self.backbone, loaded = load_pretrained(auto_class, name, dtype=dtype)
        refuse_missing_weights(loaded, unless="embed_positions")
        # RoBERTa keeps two of its positions for padding.
        self.max_tokens = min(_MAX_TOKENS, getattr(config, "max_position_embeddings", _MAX_TOKENS + 2) - 2)
        if settings.kind == "factcg" and not getattr(config, "position_biased_input", True):
            self.max_tokens = _FACTCG_MAX_TOKENS  # DeBERTa-v3's positions are all relative.
        self.token_head = None
        if settings.marks:
            self.token_head = nn.Linear(config.hidden_size, 2, dtype=dtype).requires_grad_(False)
            load_model(self.token_head, Path(head_in or name, HEAD_FILE))

    def tokenize(self, passage: str, claim: str) -> list[dict[str, list[int]]]:
        """Return the model's inputs: one, or several with overlapping parts of a passage that is too long."""
        if len((encoded := self.encode(passage, claim))["input_ids"]) <= self.max_tokens:
            return [dict(encoded)]
        if len(passage) < len(claim):
            log.warning(f"only the start of this claim fits the checker, and is checked: {claim!r:.80}")
            return self.tokenize(passage, claim[: len(claim) * 2 // 3])
        part = len(passage) * 2 // 3
        return self.tokenize(passage[:part], claim) + self.tokenize(passage[-part:], claim)

    def collate(self, inputs: Sequence[dict[str, list[int]]]) -> dict[str, Tensor]:
        return dict(self.tokenizer.pad(list(inputs), return_tensors="pt", verbose=False))

    def forward(self, batch: dict[str, Tensor]) -> Tensor:
        logits, _ = self._logits(batch)
        others = [at for at in range(logits.shape[1]) if at != self.label]
        return logits[:, self.label] - logits[:, others].logsumexp(1)

    @torch.no_grad()
    def judgements(self, passages: Sequence[str], claims: Sequence[str], batch_size: int = 16) -> list[Judgement]:
        self.eval()
        pairs = enumerate(zip(passages, claims, strict=True))
        parts = [(at, part) for at, pair in pairs for part in self.tokenize(*pair)][::-1]
        lengths = [len(part["input_ids"]) for _, part in parts]
        min_fill = 0.95 if self.backbone.device.type == "cpu" else 0.5  # On a CPU, padding costs more than it saves.
        best = [Judgement(0.0)] * len(claims)
        for indices in batches_by_length(lengths, max_rows=batch_size, min_fill=min_fill):
            batch = [parts[index] for index in indices]
            logits, token_logits = self._logits(self.collate([part for _, part in batch]))
            for row, ((at, _), shares) in enumerate(zip(batch, logits.softmax(1).tolist(), strict=True)):
                against = 0.0 if self.contradiction is None else shares[self.contradiction]
                marks = [] if token_logits is None else self._marks(passages[at], claims[at], token_logits[row])
                best[at] = max(best[at], Judgement(shares[self.label], against, *marks))
        return best

    def _marks(self, passage: str, claim: str, token_logits: Tensor) -> list[bytes]:
        """Give each character of the passage and of the claim its token's probability, as `Judgement` stores it."""
        if len((encoded := self.encode(passage, claim)).input_ids) > self.max_tokens:
            return []
        levels = (255 * token_logits.sigmoid()).int().tolist()
        marks = bytearray(len(passage)), bytearray(len(claim))
        for text, (start, end), level in zip(encoded.sequence_ids(), encoded[0].offsets, levels, strict=False):
            if text is not None:
                marks[text][start:end] = [level[text]] * (end - start)
        return list(map(bytes, marks))

    def save(self, folder: Path, backbone: Any) -> None:
        """Write the checker to `folder`. `backbone` is this model's backbone, with any adapter merged."""
        backbone.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)
        self.settings.write(folder)
        if self.token_head:
            save_model(self.token_head, str(folder / HEAD_FILE))

    def _logits(self, batch: dict[str, Tensor]) -> tuple[Tensor, Tensor | None]:
        batch = {name: tensor.to(self.backbone.device) for name, tensor in batch.items()}
        if self.generative:
            start = torch.zeros_like(batch["input_ids"][:, :1])
            return self.backbone(**batch, decoder_input_ids=start).logits[:, 0, _MINICHECK_ANSWERS].float(), None
        output = self.backbone(**batch, output_hidden_states=bool(self.token_head))
        # The head reads the last layer's input, since `project_positions_once` cuts its output to one token.
        return output.logits.float(), self.token_head(output.hidden_states[-2]).float() if self.token_head else None

    def encode(self, passage: str, claim: str) -> Any:
        if self.settings.name_speakers:
            passage, claim = with_ordinary_names(passage, claim)
        options = {"split_special_tokens": True, "verbose": False}
        if self.settings.kind == "nli":
            return self.tokenizer(passage, claim, **options)
        if self.settings.kind == "factcg":
            return dict(self.tokenizer(_FACTCG_PROMPT.format(passage=passage, claim=claim), **options))
        # MiniCheck reads one text, with the end token between the two.
        first = self.tokenizer(f"predict: {passage}" if self.generative else passage, **options)["input_ids"]
        second = self.tokenizer(claim, add_special_tokens=False, **options)["input_ids"]
        ids = [*first[:-1], self.tokenizer.eos_token_id, *second, first[-1]]
        return {"input_ids": ids, "attention_mask": [1] * len(ids)}


def load_entailment_model(spec: str | None, dtype: Any = torch.float32) -> EntailmentModel:
    """Load `nli:NAME`, `minicheck:NAME`, `factcg:NAME` or a folder of `eros train-checker`. None loads the default."""
    kind, _, name = (spec or "").partition(":")
    advice = (
        "Write nli:NAME, minicheck:NAME, factcg:NAME, llm:MODEL or file.py:function, "
        "or give the output_dir of `eros train-checker`."
    )
    errors = OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError
    with as_eros_error(f"checker {spec or BASE_MODEL}: cannot load it", advice, *errors):
        if not spec:
            model = EntailmentModel(BASE_MODEL, CheckerSettings.read(SHIPPED), head_in=str(SHIPPED))
            # By default peft reads an adapter onto GPU 0, where every rank would then open a CUDA context.
            adapted = PeftModel.from_pretrained(model.backbone, SHIPPED, torch_device="cpu")
            model.backbone = adapted.merge_and_unload().requires_grad_()
            return model.to(dtype).eval()
        if kind in ("nli", *_CHUNK_TOKENS):
            settings = CheckerSettings(kind, threshold=_SMALL_THRESHOLD if spec == f"nli:{SMALL_MODEL}" else 0.5)
            return EntailmentModel(os.path.expanduser(name), settings, dtype).eval()
        folder = folder_for(spec, SETTINGS_FILE)
        return EntailmentModel(str(folder), CheckerSettings.read(folder), dtype).eval()


def load_claim_scorer(
    checker: str | Path | Entails | None,
    threshold: float | None,
    languages: Collection[str],
    device: str | None,
    batch_size: int = 16,
    use_kernels: bool = False,
    quick: bool = False,
) -> ClaimScorer:
    """Build the scorer for a checker. The arguments are those of `eros.Checker`, and `quick` is for rewards."""
    known = {languages} if isinstance(languages, str) else set(languages)
    if isinstance(checker, str) and _FUNCTION.fullmatch(checker):
        checker = import_function(checker, "checker")
    if callable(checker):
        return ClaimScorer(checker, Scoring(threshold=threshold or 0.5), known)
    kind, _, name = str(checker).partition(":")
    if kind == "llm":
        return ClaimScorer(ServedJudge(name, batch_size), Scoring(threshold=threshold or 0.5), known, views=wide_view)
    target = choose_device(device)
    # bf16 moves a probability by up to 0.04. int8 moves it by up to 0.8.
    model = load_entailment_model(str(checker) if checker else None, fastest_dtype(target)).to(target)
    set_kernels(model, use_kernels)
    project_positions_once(model.backbone)
    entails = partial(model.judgements, batch_size=batch_size)
    settings = replace(model.settings, threshold=threshold or model.settings.threshold)
    scorer = ClaimScorer(entails, settings, known, retrieve=settings.retriever(target, quick), cites=not quick)
    if size := _CHUNK_TOKENS.get(kind):
        scorer.views = lambda index, question: index.parts(size, lambda text: len(model.tokenizer.tokenize(text)))
    return scorer
