"""A pretrained encoder-decoder whose every step writes a token or copies an entity.

B is the rows, S source tokens, E copy candidates, T actions, V the vocabulary, D the model's width.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint
from transformers import Cache, GenerationConfig, PreTrainedModel, PreTrainedTokenizerBase
from transformers.utils import ModelOutput

from eros.data.batches import PAD, SourceBatch
from eros.data.vocabulary import Vocabulary
from eros.data.windows import Reading
from eros.model.attention import cross_attention_cache
from eros.model.embeddings import output_logits, sparse_lookups
from eros.model.encoder import StateCache, encode_rows
from eros.model.head import IMPOSSIBLE, CopyHead, mixture_head, paper_head
from eros.model.packing import Segments, allow_packing, packs
from eros.model.settings import Settings
from eros.terminal import log

LOGITS_AT_ONCE = 2**25
"""In fp32, each of the half-dozen tensors of this size that the head makes is 134 MB."""
T5_WINDOW = 512
"""The length that T5 was trained on."""


@dataclass
class Memory(ModelOutput):
    """All that the decoder needs of the sources."""

    last_hidden_state: Tensor
    """[B, S, D]"""
    mask: Any = None
    """[B, S]"""
    present: Any = None
    """[B, E]: False for a padded slot. This and the rest are None without a copy head."""
    entity_keys: Any = None
    """[B, E, D]"""
    entity_inputs: Any = None
    """[B, E, D]: the decoder's input after a copy."""
    spellings: Any = None
    """[B, E, L]: each entity's tokens."""
    first_tokens: Any = None
    """[B, E, 2]: with and without a space before it."""
    relevance: Any = None
    """[B, E]: the logit of Global Relevance."""
    segments: Any = None
    """If set, the states are those of all sources in one row, [1, N, D], and there is no mask."""

    def rows(self, index: Tensor | list[int]) -> "Memory":
        shared = {"last_hidden_state": self.last_hidden_state} if self.segments else {}
        return Memory(**{name: value[index] for name, value in self.items() if name not in shared}, **shared)


class Scored(NamedTuple):
    """Given actions under teacher forcing."""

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

    def __init__(self, backbone: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, settings: Settings) -> None:
        super().__init__()
        self.backbone = backbone
        allow_packing(backbone)
        self.settings = replace(settings, copy_head="none", relevance=False)
        self.state_cache: StateCache | None = None
        generation = self.generation_config
        end = generation.eos_token_id
        size = backbone.get_output_embeddings().weight.shape[0]
        self.vocabulary = Vocabulary(tokenizer, size, end[0] if isinstance(end, list) else end)
        # BART starts from its end token and is forced to write <s>. Neither is a choice, so neither is an action.
        forced = generation.forced_bos_token_id
        self.opening: list[int] = [generation.decoder_start_token_id] + ([] if forced is None else [forced])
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
    def position_limit(self) -> int | None:
        """The longest window or target that the backbone can take. T5's relative positions set none."""
        return getattr(self.backbone.config, "max_position_embeddings", None)

    @property
    def reading(self) -> Reading:
        window = self.position_limit or T5_WINDOW
        return Reading(self.settings.max_source_length, window, self.settings.source_prefix, self.settings.picker)

    @property
    def max_target_length(self) -> int:
        """The most steps that decoding takes, counting forced tokens and the end token."""
        return self.generation_config.max_new_tokens

    def actions_within(self, target_length: int) -> int:
        return target_length - len(self.opening) + 1

    def set_head(self, kind: str, relevance: bool) -> None:
        """Switch heads. Trained weights are kept where the kind stays the same."""
        old = self.settings
        self.settings = replace(old, copy_head=kind, relevance=relevance and kind != "none")
        if self.settings == old:
            return
        if old.copy_head != "none" and (old.copy_head != kind or old.relevance):
            part = f"{old.copy_head} head" if old.copy_head != kind else "Global Relevance"
            log.warning(f"the starting model's {part} is dropped, as copy_head and relevance_weight ask.")
        trained, self.head = self.head, None
        if kind != "none":
            self.head = CopyHead(self.backbone.config.hidden_size, relevance).to(self.device)
            if trained is not None and old.copy_head == kind:
                self.head.load_state_dict(trained.state_dict(), strict=False)
            self.after_copy[list(self.vocabulary.word_continuations)] = IMPOSSIBLE

    def freeze_encoder(self, cache_gigabytes: float) -> None:
        """Freeze it, with the embeddings that it shares, and from now on encode each document once."""
        self.backbone.get_encoder().requires_grad_(False)
        self.backbone.get_input_embeddings().requires_grad_(False)
        self.state_cache = StateCache(cache_gigabytes)

    def thaw_encoder(self) -> None:
        """Undo `freeze_encoder`, if an earlier trainer called it."""
        if self.state_cache is not None:
            self.backbone.requires_grad_(True)
            self.state_cache = None

    @contextmanager
    def casting_once(self) -> Iterator[None]:
        """For a loop of decoding steps. autocast keeps its rounded copy of a weight only if that is trained."""
        parts = self.backbone.get_decoder(), self.backbone.get_output_embeddings()
        mixed = torch.is_autocast_enabled(self.device.type) and not torch.is_grad_enabled()
        frozen = [weights for part in parts for weights in part.parameters() if mixed and not weights.requires_grad]
        for weights in frozen:
            weights.requires_grad_(True)
        try:
            yield
        finally:
            for weights in frozen:
                weights.requires_grad_(False)
            torch.clear_autocast_cache()

    def encode(self, sources: SourceBatch) -> Memory:
        mask = sources.ids != PAD
        windows = list(sources.ids[mask].split(sources.windows[sources.windows != PAD].tolist()))
        run = self.state_cache.encode_rows if self.state_cache else encode_rows
        joined = torch.cat(run(self.backbone.get_encoder(), windows))
        states = pad_sequence(list(joined.split(mask.sum(1).tolist())), batch_first=True)
        if self.head is None:
            return Memory(states, mask)
        spelled = (sources.entity_tokens != PAD).unsqueeze(-1)
        tokens = sources.entity_tokens.clamp(min=0)
        embedded = self.backbone.get_decoder().embed_tokens(tokens)
        with torch.autocast(self.device.type, enabled=False):
            keys, relevance = self.head.entities(entity_vectors(states, sources))
        return Memory(
            states,
            mask,
            present=sources.bare_first_tokens != PAD,
            entity_keys=keys,
            entity_inputs=(embedded * spelled).sum(2) / spelled.sum(2).clamp(min=1),
            spellings=sources.entity_tokens,
            first_tokens=torch.stack([tokens[..., 0], sources.bare_first_tokens.clamp(min=0)], dim=-1),
            relevance=relevance,
        )

    def decode(self, previous: Tensor, memory: Memory, cache: Cache | None = None) -> Tensor:
        """From the previous actions [B, T] to decoder states [B, T, D]. A `cache` is read and extended."""
        decoder, size = self.backbone.get_decoder(), self.vocabulary.size
        copied = previous >= size
        inputs = decoder.embed_tokens(previous.masked_fill(copied, 0))
        if self.head is not None:
            slots = (previous - size).clamp(min=0).unsqueeze(-1).expand_as(inputs)
            inputs = torch.where(copied.unsqueeze(-1), memory.entity_inputs.gather(1, slots), inputs)
        return decoder(
            inputs_embeds=inputs,
            encoder_hidden_states=memory.last_hidden_state,
            encoder_attention_mask=memory.mask,
            cache=cache,
            use_cache=cache is not None,
            **({"segments": memory.segments} if memory.segments else {}),
        ).last_hidden_state

    def token_logits(self, hidden: Tensor) -> Tensor:
        """The backbone's own logits o_g, in fp32: from [N, D] to [N, V]."""
        if getattr(self.backbone.config, "scale_decoder_outputs", False):
            hidden = hidden * hidden.shape[-1] ** -0.5
        logits = output_logits(self.backbone.get_output_embeddings(), hidden).float()
        bias = getattr(self.backbone, "final_logits_bias", None)
        return logits if bias is None else logits.add_(bias)

    def attend(self, memory: Memory, documents: Tensor, cache: Cache | None = None) -> tuple[Memory, Cache | None]:
        """The memory and the cache for summaries of those rows [R] of `memory`. Keys and values are computed once."""
        decoder, states, mask = self.backbone.get_decoder(), memory.last_hidden_state, memory.mask
        if not packs(decoder):
            return memory.rows(documents), cross_attention_cache(decoder, states, mask, documents, cache)
        segments = Segments(mask.sum(1).tolist(), list(range(len(mask))))
        packed: dict[str, Any] = {**memory, "last_hidden_state": states[mask][None], "mask": None, "segments": segments}
        return Memory(**packed).rows(documents), cache

    def step(self, previous: Tensor, memory: Memory, cache: Cache, temperature: float = 1.0) -> tuple[Tensor, Tensor]:
        """One step of decoding: the next action's log-probabilities [B, V + E], and the state [B, D]."""
        hidden, last = self.decode(previous, memory, cache)[:, -1:], previous[:, -1:]
        choices = self._choices(hidden, last, memory, (slice(None), 0))
        return self._distribution(choices, temperature), hidden[:, 0]

    def forward(
        self, sources: SourceBatch, actions: Tensor, temperature: float = 1.0, documents: Tensor | None = None
    ) -> Scored:
        """Score `actions` [R, T], which are padded with `PAD`. `documents` [R] says which source each row is about."""
        documents = torch.arange(len(actions), device=actions.device) if documents is None else documents
        real, opening = actions != PAD, actions.new_tensor(self.opening).expand(len(actions), -1)
        previous = torch.cat([opening, actions[:, :-1].clamp(min=0)], dim=1)
        chosen_at = slice(len(self.opening) - 1, None)
        with sparse_lookups(self.backbone):
            memory, cache = self.attend(self.encode(sources), documents)
            hidden = self.decode(previous, memory, cache)[:, chosen_at]
        row, position = real.nonzero().unbind(1)
        choices = self._choices(hidden, previous[:, chosen_at], memory, (row, position))
        taken = self._taken(choices, actions[real], temperature)
        return Scored(taken.new_zeros(actions.shape).masked_scatter(real, taken), hidden, memory.relevance)

    def _choices(self, hidden: Tensor, previous: Tensor, memory: Memory, where: tuple[Any, Any]) -> "_Choices":
        """`where` picks rows and positions."""
        if self.head is None:
            return _Choices(hidden[where])
        with torch.autocast(self.device.type, enabled=False):
            o_c, gate = (part[where] for part in self.head(hidden, memory.entity_keys))
        row, copied = where[0], previous[where] >= self.vocabulary.size
        relevance = None if memory.relevance is None else memory.relevance[row]
        return _Choices(hidden[where], copied, o_c, gate, memory.first_tokens[row], memory.present[row], relevance)

    def _distribution(self, at: "_Choices", temperature: float) -> Tensor:
        """Log-probabilities [N, V + E] of the next action."""
        o_g = self.token_logits(at.hidden)
        if self.head is None:
            return (o_g if temperature == 1 else o_g / temperature).log_softmax(-1)
        with torch.autocast(self.device.type, enabled=False):
            # A copy is a whole name: no word piece may follow and make "Acmes" of "Acme".
            o_g.addr_(at.after_copy.float(), self.after_copy)
            o_c, combine = at.o_c, paper_head
            if self.settings.copy_head == "mixture":
                first = o_g.gather(1, at.first_tokens.flatten(1)).view_as(at.first_tokens).amax(-1)
                o_c, combine = o_c + first, mixture_head
            log_probs = combine(o_g, o_c, at.gate, at.present, at.relevance)
            return log_probs if temperature == 1 else (log_probs / temperature).log_softmax(-1)

    def _taken(self, choices: "_Choices", actions: Tensor, temperature: float) -> Tensor:
        """The log-probabilities [N] of `actions` [N], a chunk at a time.

        Of several chunks, all but the last are computed again for the backward pass, and not kept.
        """

        def chunk(rows: slice) -> Tensor:
            part = _Choices(*(None if tensor is None else tensor[rows] for tensor in choices))
            return self._distribution(part, temperature).gather(1, actions[rows, None])[:, 0]

        size = max(1, LOGITS_AT_ONCE // self.vocabulary.size)
        *earlier, last = (slice(max(0, end - size), end) for end in reversed(range(len(actions), 0, -size)))
        run = partial(checkpoint, chunk, use_reentrant=False) if torch.is_grad_enabled() else chunk
        return torch.cat([*map(run, earlier), chunk(last)])


class _Choices(NamedTuple):
    """All that the next action depends on, at N positions. Without a copy head, that is the state alone."""

    hidden: Any
    after_copy: Any = None
    o_c: Any = None
    gate: Any = None
    first_tokens: Any = None
    present: Any = None
    relevance: Any = None


def entity_vectors(states: Tensor, sources: SourceBatch) -> Tensor:
    """e [B, E, D]: the mean of the encoder's states over each candidate's mentions."""
    slots = torch.arange(sources.entity_tokens.shape[1], device=states.device)
    member = (sources.mention_slots.unsqueeze(1) == slots.view(1, -1, 1)).float()
    mentions = states.take_along_dim(sources.mention_positions.clamp(min=0).unsqueeze(-1), dim=1)
    return member @ mentions.float() / member.sum(-1, keepdim=True).clamp(min=1)
