"""Defines SpanCopy: a pretrained model whose every step writes a token or copies an entity.

B is the rows, S source tokens, E copy candidates, T actions, V the vocabulary, D the model's width.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.utils.checkpoint import checkpoint
from transformers import Cache, GenerationConfig

from eros.data.batches import PAD, SourceBatch, padded
from eros.data.windows import Reading
from eros.model.backbones.base import Backbone
from eros.model.heads.copy import COPY_HEADS, IMPOSSIBLE, Choices, CopyHead, entity_vectors
from eros.model.memory import Memory
from eros.model.settings import ModelSettings
from eros.model.spellings import attached_after, marginal_log_probs, spelled_out, unpadded, written_from
from eros.terminal import log
from eros_extraction.errors import ErosError

LOGITS_AT_ONCE = 2**25
"""The head makes about six tensors of this size, and each takes 134 MB in fp32."""


class SpanCopyOutput(NamedTuple):
    """Holds the scores of given actions under teacher forcing."""

    log_probs: Tensor
    """[B, T], 0 at padding."""
    hidden: Tensor
    """[B, T, D]: the state that each action was chosen from."""
    relevance: Tensor | None
    """[B, E]"""
    backbone_log_probs: Tensor | None = None
    """[B, T]: the tokens' log-probabilities under the backbone alone. This is set only with `marginal`."""
    negative_mass: Tensor | None = None
    """[B, T]: the total probability of the `negatives`, leaving out the action itself."""


class SpanCopyModel(nn.Module):
    """Combines a backbone, with or without LoRA, and a copy head unless `settings.copy_head` is `none`."""

    head: CopyHead | None
    after_copy: Tensor
    spacing: Tensor

    def __init__(self, backbone: Backbone, settings: ModelSettings) -> None:
        super().__init__()
        self.backbone = backbone
        self.trained_by_eros = False
        self.reads_passages = False
        self.merged: dict[str, Tensor] = {}  # `merge_adapter` records here what it has added to the origin's weights.
        self.settings = replace(settings, copy_head="none", relevance=False)
        self.vocabulary = backbone.vocabulary
        self.opening = backbone.decoder_prompt  # Every summary is forced to start with these tokens.
        size = backbone.vocab_size
        self.register_buffer("after_copy", torch.zeros(size, device=backbone.device), persistent=False)
        self.register_buffer("spacing", None, persistent=False)
        self.register_module("head", None)
        self.set_head(settings.copy_head, settings.relevance)
        self.settings = replace(self.settings, informed_head=settings.informed_head)

    @property
    def generation_config(self) -> GenerationConfig:
        return self.backbone.generation_config

    @property
    def device(self) -> torch.device:
        return self.backbone.device

    @property
    def reading(self) -> Reading:
        settings = self.settings
        window = self.backbone.window
        return Reading(settings.max_source_length, window, settings.source_prefix, settings.picker, self.reads_passages)

    @property
    def max_target_length(self) -> int:
        """Return the most steps that decoding takes, counting forced tokens and the end token."""
        return self.generation_config.max_new_tokens

    @property
    def target_limit(self) -> int | None:
        """Return the largest `max_target_length` that the model's positions allow."""
        return self.backbone.target_limit(self.settings.max_source_length)

    @property
    def spells_copies(self) -> bool:
        """Return whether a copy takes a step for each of its tokens. Only the first of those steps is an action."""
        return self.head is not None and self.head.spells

    def actions_within(self, target_length: int) -> int:
        return target_length - len(self.opening) + 1

    def set_head(self, kind: str, relevance: bool) -> None:
        """Switch heads. Trained weights are kept where the kind stays the same."""
        if self.backbone.is_chat and kind != "none":
            raise ErosError(f"copy_head is {kind}, but a chat model can have no copy head. Leave it out.")
        old = self.settings
        self.settings = replace(old, copy_head=kind, relevance=relevance and kind != "none")
        if kind != old.copy_head:
            self.settings = replace(self.settings, informed_head=kind == "mixture")
        if self.settings == old:
            return
        if old.copy_head != "none" and (old.copy_head != kind or old.relevance):
            part = f"{old.copy_head} head" if old.copy_head != kind else "Global Relevance"
            log.warning(f"the starting model's {part} is dropped, as copy_head and relevance_weight ask.")
        trained = self.head
        self.head = None
        if head_class := COPY_HEADS[kind]:
            self.head = head_class(self.backbone.decoder_config.hidden_size, relevance).to(self.device)
            if trained is not None and old.copy_head == kind:
                self.head.load_state_dict(trained.state_dict(), strict=False)
            self.after_copy[list(self.vocabulary.word_continuations)] = IMPOSSIBLE
            self.spacing = torch.tensor(self.vocabulary.spacing, device=self.device)

    def drop_head(self) -> None:
        self.head = None
        self.settings = replace(self.settings, copy_head="none", relevance=False, informed_head=False)

    def encode(self, sources: SourceBatch) -> Memory:
        memory = self.backbone.encode(sources)
        if self.head is None:
            return memory
        spellings = sources.spellings.to(self.device)
        with torch.autocast(self.device.type, enabled=False):
            keys, relevance = self.head.entities(entity_vectors(memory.last_hidden_state, sources))
        return Memory(
            **memory,
            present=spellings[..., 0, 0] != PAD,
            entity_keys=keys,
            entity_inputs=None if self.spells_copies else self._mean_embeddings(spellings[:, :, 0]),
            spellings=spellings,
            relevance=relevance,
        )

    def decode(self, previous: Tensor, memory: Memory, cache: Cache | None = None) -> Tensor:
        """Run the decoder on its inputs [B, T], and return its states [B, T, D]. A `cache` is read and extended."""
        return self.backbone.decode(self._embed(previous, memory), memory, cache)

    def _embed(self, previous: Tensor, memory: Memory) -> Tensor:
        if memory.entity_inputs is None:
            return self.backbone.embed(previous)
        size = self.vocabulary.size
        copied = previous >= size
        inputs = self.backbone.embed(previous.masked_fill(copied, 0))
        slots = (previous - size).clamp(min=0).unsqueeze(-1).expand_as(inputs)
        return torch.where(copied.unsqueeze(-1), memory.entity_inputs.gather(1, slots), inputs)

    def step(
        self, previous: Tensor, memory: Memory, cache: Cache, temperature: float = 1.0, count: int | None = None
    ) -> tuple[Tensor, Tensor]:
        """Decode one step, and return the next action's log-probabilities [B, V + E] and the state [B, D].

        `previous` [B, T] has all the decoder's inputs so far, and the last `count` of them are not in `cache` yet.
        A row may be padded on the left with its first token.
        """
        hidden = self.decode(previous[:, -count:] if count else previous, memory, cache)[:, -1:]
        choices = self._choices(hidden, previous, memory, (slice(None), 0))
        return self._distribution(self.backbone.logits(choices.hidden), choices, temperature), hidden[:, 0]

    def steps(self, previous: Tensor, memory: Memory, cache: Cache, count: int) -> Tensor:
        """Like `step` for one row, but return the log-probabilities [count, V + E] after each of the new inputs."""
        hidden = self.decode(previous[:, -count:], memory, cache)
        choices = self._choices(hidden, previous, memory, ([0] * count, list(range(count))))
        return self._distribution(self.backbone.logits(choices.hidden), choices, temperature=1.0)

    def forward(
        self,
        sources: SourceBatch,
        actions: Tensor,
        temperature: float = 1.0,
        documents: Tensor | None = None,
        marginal: bool = False,
        negatives: Tensor | None = None,
    ) -> SpanCopyOutput:
        """Score `actions` [R, T], which are padded with `PAD`. `documents` [R] says which source each row is about.

        With `marginal`, which needs a model that spells its copies, `actions` are tokens only, and their probabilities
        are summed over the tokens and copies that could write them. `negatives` [R, V] is a mask of tokens.
        """
        documents = torch.arange(len(actions), device=actions.device) if documents is None else documents
        inputs, (row, number, position) = self._decoder_inputs(sources, actions, documents)
        previous = padded(inputs).clamp(min=0).to(actions.device)
        memory, cache = self.backbone.attend(self.encode(sources), documents)
        hidden = self.backbone.decode_rows(self._embed(previous, memory), list(map(len, inputs)), memory, cache)
        choices = self._choices(hidden, previous, memory, (row, position))

        def by_action(values: Tensor) -> Tensor:
            return values.new_zeros(*actions.shape, *values.shape[1:]).index_put((row, number), values)

        taken = self._score_actions(choices, actions[row, number], temperature, marginal, negatives, row)
        log_probs, mass, backbone_log_probs, copies = map(by_action, taken)
        if marginal:
            attached = attached_after(previous, self.spacing)[:, len(self.opening) - 1 :]
            log_probs = marginal_log_probs(log_probs, copies, actions, memory.spellings, attached)
        return SpanCopyOutput(
            log_probs,
            by_action(choices.hidden),
            memory.relevance,
            backbone_log_probs if marginal else None,
            None if negatives is None else mass,
        )

    def _mean_embeddings(self, tokens: Tensor) -> Tensor:
        """Return the mean embedding [B, E, D] of each name's `tokens` [B, E, L]."""
        real = (tokens != PAD).unsqueeze(-1)
        return (self.backbone.embed(tokens.clamp(min=0)) * real).sum(2) / real.sum(2).clamp(min=1)

    def _decoder_inputs(self, sources: SourceBatch, actions: Tensor, documents: Tensor) -> tuple[list, Tensor]:
        """Return the decoder's inputs for `actions`, and each action's row, number and position in them [3, N]."""
        names = unpadded(sources.spellings)
        inputs = []
        places = []
        # `tolist` waits for the device, which costs little before any work is queued.
        for row, (document, *padded_row) in enumerate(torch.cat([documents[:, None], actions], dim=1).tolist()):
            taken = [action for action in padded_row if action != PAD]
            if self.spells_copies:
                tokens, starts = spelled_out(self.vocabulary, self.opening, taken, names[document])
            else:
                tokens = self.opening + taken
                starts = [len(self.opening) + number for number in range(len(taken))]
            inputs.append(tokens[: starts[-1]] if taken else tokens)
            places += [(row, number, start - 1) for number, start in enumerate(starts)]
        return inputs, actions.new_tensor(places).T

    def _choices(self, hidden: Tensor, previous: Tensor, memory: Memory, where: tuple[Any, Any]) -> Choices:
        """Gather the head's inputs at the rows and positions `where`. `hidden` covers the end of `previous`."""
        if self.head is None:
            return Choices(hidden[where])
        row = where[0]
        last = slice(-hidden.shape[1], None)
        after_copy = first_tokens = written = None
        if self.spells_copies:
            forms = memory.spellings[..., 0].clamp(min=0)[row]
            attached = attached_after(previous, self.spacing)[:, last][where]
            first_tokens = torch.where(attached[:, None], forms[..., 1], forms[..., 0])
        else:
            after_copy = previous[:, last][where] >= self.vocabulary.size
        if self.settings.informed_head:
            positions = torch.arange(previous.shape[1], device=previous.device)[last]
            written = written_from(previous, memory.spellings, self.vocabulary.size)[:, None] <= positions[:, None]
        with torch.autocast(self.device.type, enabled=False):
            o_c, gate = (part[where] for part in self.head(hidden, memory.entity_keys, written))
        relevance = None if memory.relevance is None else memory.relevance[row]
        return Choices(hidden[where], after_copy, o_c, gate, first_tokens, memory.present[row], relevance)

    def _distribution(self, o_g: Tensor, at: Choices, temperature: float) -> Tensor:
        """Turn the backbone's logits into the log-probabilities [N, V + E] of the next action."""
        if self.head is None:
            return (o_g if temperature == 1 else o_g / temperature).log_softmax(-1)
        with torch.autocast(self.device.type, enabled=False):
            if at.after_copy is not None:  # The decoder has not seen the name end, and might make "Acmes" of "Acme".
                o_g.addr_(at.after_copy.float(), self.after_copy.float())
            log_probs = self.head.log_probs(o_g, at, self.settings.informed_head)
            return log_probs if temperature == 1 else (log_probs / temperature).log_softmax(-1)

    def _score_actions(
        self,
        choices: Choices,
        actions: Tensor,
        temperature: float,
        marginal: bool,
        negatives: Tensor | None,
        row: Tensor,
    ) -> list[Tensor]:
        """Return the scores [N] of the actions, of the negatives and by the backbone alone, and of all copies [N, E].

        The work is done in chunks. To save memory, all chunks but the last are computed again in the backward pass.
        """

        def chunk(rows: slice) -> tuple[Tensor, ...]:
            part = Choices(*(None if tensor is None else tensor[rows] for tensor in choices))
            o_g = self.backbone.logits(part.hidden)
            labels = actions[rows, None]
            size = self.vocabulary.size
            log_probs = self._distribution(o_g, part, temperature)
            taken = log_probs.gather(1, labels)[:, 0]
            mass = by_backbone = torch.zeros_like(taken)
            if negatives is not None:
                others = pad(negatives[row[rows]], (0, log_probs.shape[1] - size)).scatter(1, labels, False)
                mass = (log_probs.exp() * others).sum(1)
            if marginal:
                by_backbone = o_g.gather(1, labels)[:, 0] - o_g.logsumexp(1)
            return taken, mass, by_backbone, log_probs[:, size:].clone()

        size = len(actions) if self.backbone.sharded else max(1, LOGITS_AT_ONCE // self.vocabulary.size)
        *earlier, last = (slice(max(0, end - size), end) for end in reversed(range(len(actions), 0, -size)))
        run = partial(checkpoint, chunk, use_reentrant=False) if torch.is_grad_enabled() else chunk
        return [torch.cat(parts) for parts in zip(*map(run, earlier), chunk(last), strict=True)]
