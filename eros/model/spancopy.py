"""A pretrained model whose every step writes a token or copies an entity.

B is the rows, S source tokens, E copy candidates, T actions, V the vocabulary, D the model's width.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import Cache, GenerationConfig

from eros.data.batches import PAD, SourceBatch
from eros.data.windows import Reading
from eros.extraction.errors import ErosError
from eros.model.backbones.base import Backbone
from eros.model.heads.copy import COPY_HEADS, IMPOSSIBLE, Choices, CopyHead, entity_vectors
from eros.model.memory import Memory
from eros.model.settings import Settings
from eros.terminal import log

LOGITS_AT_ONCE = 2**25
"""In fp32, each of the half-dozen tensors of this size that the head makes is 134 MB."""


class SpanCopyOutput(NamedTuple):
    """The given actions, scored under teacher forcing."""

    log_probs: Tensor
    """[B, T], 0 at padding."""
    hidden: Tensor
    """[B, T, D]: the state that each action was chosen from."""
    relevance: Tensor | None
    """[B, E]"""


class SpanCopyModel(nn.Module):
    """The backbone, with or without LoRA, and a copy head unless `settings.copy_head` is `none`."""

    head: CopyHead | None
    after_copy: Tensor
    trained_by_eros = False
    reads_passages = False

    def __init__(self, backbone: Backbone, settings: Settings) -> None:
        super().__init__()
        self.backbone = backbone
        self.settings = replace(settings, copy_head="none", relevance=False)
        self.vocabulary, self.opening, size = backbone.vocabulary, backbone.decoder_prompt, backbone.vocab_size
        self.register_buffer("after_copy", torch.zeros(size, device=backbone.device), persistent=False)
        self.register_module("head", None)
        self.set_head(settings.copy_head, settings.relevance)

    @property
    def generation_config(self) -> GenerationConfig:
        return self.backbone.generation_config

    @property
    def device(self) -> torch.device:
        return self.backbone.device

    @property
    def reading(self) -> Reading:
        own, window = self.settings, self.backbone.window
        return Reading(own.max_source_length, window, own.source_prefix, own.picker, self.reads_passages)

    @property
    def max_target_length(self) -> int:
        """The most steps that decoding takes, counting forced tokens and the end token."""
        return self.generation_config.max_new_tokens

    @property
    def target_limit(self) -> int | None:
        """The most that `max_target_length` can be."""
        return self.backbone.target_limit(self.settings.max_source_length)

    def actions_within(self, target_length: int) -> int:
        return target_length - len(self.opening) + 1

    def set_head(self, kind: str, relevance: bool) -> None:
        """Switch heads. Trained weights are kept where the kind stays the same."""
        if self.backbone.is_chat and kind != "none":
            raise ErosError(f"copy_head is {kind}, but a chat model can have no copy head. Leave it out.")
        old = self.settings
        self.settings = replace(old, copy_head=kind, relevance=relevance and kind != "none")
        if self.settings == old:
            return
        if old.copy_head != "none" and (old.copy_head != kind or old.relevance):
            part = f"{old.copy_head} head" if old.copy_head != kind else "Global Relevance"
            log.warning(f"the starting model's {part} is dropped, as copy_head and relevance_weight ask.")
        trained, self.head = self.head, None
        if head_class := COPY_HEADS[kind]:
            self.head = head_class(self.backbone.decoder_config.hidden_size, relevance).to(self.device)
            if trained is not None and old.copy_head == kind:
                self.head.load_state_dict(trained.state_dict(), strict=False)
            self.after_copy[list(self.vocabulary.word_continuations)] = IMPOSSIBLE

    def encode(self, sources: SourceBatch) -> Memory:
        memory = self.backbone.encode(sources)
        if self.head is None:
            return memory
        spelled = (sources.entity_tokens != PAD).unsqueeze(-1)
        tokens = sources.entity_tokens.clamp(min=0)
        embedded = self.backbone.embed(tokens)
        with torch.autocast(self.device.type, enabled=False):
            keys, relevance = self.head.entities(entity_vectors(memory.last_hidden_state, sources))
        return Memory(
            **memory,
            present=sources.bare_first_tokens != PAD,
            entity_keys=keys,
            entity_inputs=(embedded * spelled).sum(2) / spelled.sum(2).clamp(min=1),
            spellings=sources.entity_tokens,
            first_tokens=torch.stack([tokens[..., 0], sources.bare_first_tokens.clamp(min=0)], dim=-1),
            relevance=relevance,
        )

    def decode(self, previous: Tensor, memory: Memory, cache: Cache | None = None) -> Tensor:
        """From the previous actions [B, T] to decoder states [B, T, D]. A `cache` is read and extended."""
        size = self.vocabulary.size
        copied = previous >= size
        inputs = self.backbone.embed(previous.masked_fill(copied, 0))
        if self.head is not None:
            slots = (previous - size).clamp(min=0).unsqueeze(-1).expand_as(inputs)
            inputs = torch.where(copied.unsqueeze(-1), memory.entity_inputs.gather(1, slots), inputs)
        return self.backbone.decode(inputs, memory, cache)

    def step(self, previous: Tensor, memory: Memory, cache: Cache, temperature: float = 1.0) -> tuple[Tensor, Tensor]:
        """One step of decoding: the next action's log-probabilities [B, V + E], and the state [B, D]."""
        hidden, last = self.decode(previous, memory, cache)[:, -1:], previous[:, -1:]
        choices = self._choices(hidden, last, memory, (slice(None), 0))
        return self._distribution(choices, temperature), hidden[:, 0]

    def forward(
        self, sources: SourceBatch, actions: Tensor, temperature: float = 1.0, documents: Tensor | None = None
    ) -> SpanCopyOutput:
        """Score `actions` [R, T], which are padded with `PAD`. `documents` [R] says which source each row is about."""
        documents = torch.arange(len(actions), device=actions.device) if documents is None else documents
        row, position = (actions != PAD).nonzero().unbind(1)  # The host waits here, before it has queued any work.
        opening = actions.new_tensor(self.opening).expand(len(actions), -1)
        previous = torch.cat([opening, actions[:, :-1].clamp(min=0)], dim=1)
        chosen_at = slice(len(self.opening) - 1, None)
        with self.backbone.teacher_forcing():
            memory, cache = self.backbone.attend(self.encode(sources), documents)
            hidden = self.decode(previous, memory, cache)[:, chosen_at]
        choices = self._choices(hidden, previous[:, chosen_at], memory, (row, position))
        taken = self._taken(choices, actions[row, position], temperature)
        log_probs = taken.new_zeros(actions.shape).index_put((row, position), taken)
        return SpanCopyOutput(log_probs, hidden, memory.relevance)

    def _choices(self, hidden: Tensor, previous: Tensor, memory: Memory, where: tuple[Any, Any]) -> Choices:
        """`where` picks rows and positions."""
        if self.head is None:
            return Choices(hidden[where])
        with torch.autocast(self.device.type, enabled=False):
            o_c, gate = (part[where] for part in self.head(hidden, memory.entity_keys))
        row, copied = where[0], previous[where] >= self.vocabulary.size
        relevance = None if memory.relevance is None else memory.relevance[row]
        return Choices(hidden[where], copied, o_c, gate, memory.first_tokens[row], memory.present[row], relevance)

    def _distribution(self, at: Choices, temperature: float) -> Tensor:
        """Log-probabilities [N, V + E] of the next action."""
        o_g = self.backbone.logits(at.hidden)
        if self.head is None:
            return (o_g if temperature == 1 else o_g / temperature).log_softmax(-1)
        with torch.autocast(self.device.type, enabled=False):
            # A copy is a whole name: no word piece may follow and make "Acmes" of "Acme".
            o_g.addr_(at.after_copy.float(), self.after_copy)
            log_probs = self.head.log_probs(o_g, at)
            return log_probs if temperature == 1 else (log_probs / temperature).log_softmax(-1)

    def _taken(self, choices: Choices, actions: Tensor, temperature: float) -> Tensor:
        """The log-probabilities [N] of `actions` [N], a chunk at a time.

        Of several chunks, all but the last are computed again for the backward pass, and not kept.
        """

        def chunk(rows: slice) -> Tensor:
            part = Choices(*(None if tensor is None else tensor[rows] for tensor in choices))
            return self._distribution(part, temperature).gather(1, actions[rows, None])[:, 0]

        size = max(1, LOGITS_AT_ONCE // self.vocabulary.size)
        *earlier, last = (slice(max(0, end - size), end) for end in reversed(range(len(actions), 0, -size)))
        run = partial(checkpoint, chunk, use_reentrant=False) if torch.is_grad_enabled() else chunk
        return torch.cat([*map(run, earlier), chunk(last)])
