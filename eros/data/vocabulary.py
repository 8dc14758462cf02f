"""Defines the action space. An action below `size` is a token, and `size + j` copies the source's entity j."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import regex
from tokenizers.decoders import WordPiece
from transformers import PreTrainedTokenizerBase

from eros_extraction.sentences import has_final_stop
from eros_extraction.words import UNSPACED, WORD_CHARACTER

# A name follows these without a space: the start, white space, an opening bracket or quote, a currency sign,
# a mark that ends no word, or a hyphen or slash that is itself attached.
_ATTACHES = regex.compile(r"""(?:^|[\s\p{Ps}\p{Pi}\p{Sc}@¿¡]|(?<!\w)#|(?:^|[\s\p{Ps}])["']|\S[-/–—])\Z""")
_ENDS_IN_GAP = regex.compile(r"(?:^|[\s\p{Ps}])\Z")
_UNSPACED = regex.compile(rf"{UNSPACED}|[\u3000-\u303f\uff00-\uff20]")
_WORD_CHARACTER = regex.compile(WORD_CHARACTER, regex.VERSION1)
_PEGASUS_LINE_BREAK = "<n>"
# A model's card repeats these patterns, so they keep to the syntax of `re`.
_LINE_BREAKS = f" ?(?:{_PEGASUS_LINE_BREAK} ?)+"
_SENTINEL = r" ?[<\[](?:extra_id_|mask_|unk_|unused)\d+[>\]]"
_CHINESE = r"[\u3000-\u30ff\u3400-\u9fff\uf900-\ufaff\uff00-\uff65\U00020000-\U0002fa1f]"
_WORDPIECE_SPACE = rf"(?<={_CHINESE}) | (?={_CHINESE}|%)|(?<=\d\.) (?=\d)|(?<=\d,) (?=\d{{3}}(?!\d))"


def space_after(text: str) -> str:
    """Return the space, or the empty string, that goes between `text` and a copy."""
    return "" if _ATTACHES.search(text[-2:]) or _UNSPACED.match(text[-1:]) else " "


def _substitutions(tokenizer: PreTrainedTokenizerBase) -> dict[str, str]:
    """Return the patterns that `tokenizer.decode` wrongly leaves in a text, each with its replacement."""
    tokens = tokenizer.get_vocab().keys() - set(tokenizer.all_special_tokens)
    found = {}
    if _PEGASUS_LINE_BREAK in tokenizer.get_vocab():
        found[_LINE_BREAKS] = " "
    if regex.search(_SENTINEL, " ".join(tokens)):  # mT5 keeps the sentinels of its pretraining as ordinary pieces.
        found[_SENTINEL] = ""
    if isinstance(tokenizer.backend_tokenizer.decoder, WordPiece):  # It parts Chinese characters, and "3.5%".
        found[_WORDPIECE_SPACE] = ""
    return found


@dataclass(frozen=True)
class Copy:
    """Says that entity number `slot` stands in a rendered text from `start` to `end`."""

    slot: int
    start: int
    end: int


class Vocabulary:
    """Converts between text and actions, for a model that has `size` token logits."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase, size: int, end_id: int) -> None:
        self.tokenizer = tokenizer
        self.size = size
        self.end_id = end_id
        self._special = set(tokenizer.all_special_ids)
        self._line_break = tokenizer.get_vocab().get(_PEGASUS_LINE_BREAK)
        self.substitutions = _substitutions(tokenizer)
        self._known = len(tokenizer)
        # Tokenizers drop a text's leading space, so tokens from mid-text are decoded behind this word.
        self._anchor = self.tokenize("a")[0]
        self._anchor_length = len(tokenizer.decode(self._anchor))
        self._starts_spaced = self.text_of(self._anchor).startswith(" ")
        wrapped = tokenizer("a", return_special_tokens_mask=True)
        inner = [at for at, special in enumerate(wrapped["special_tokens_mask"]) if not special]
        self.source_opening: list[int] = wrapped["input_ids"][: inner[0]]
        self.source_closing: list[int] = wrapped["input_ids"][inner[-1] + 1 :]

    def tokenize(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        """Return ids and character offsets. No special token is added, and none is read out of the text."""
        encoding = self.tokenizer(
            text, add_special_tokens=False, split_special_tokens=True, return_offsets_mapping=True, verbose=False
        )
        ids = []
        offsets = []
        unknown = self.tokenizer.unk_token_id
        for token, (start, end) in zip(encoding["input_ids"], encoding["offset_mapping"], strict=True):
            # SentencePiece holds "</s>" as an ordinary piece, which `split_special_tokens` does not reach.
            spelled_out = token != unknown or self.tokenizer.unk_token in text[start:end]
            if token >= self.size or (token in self._special and spelled_out):
                letters = self.tokenizer.convert_tokens_to_ids(list(text[start:end]))
                ids += [unknown if letter is None else letter for letter in letters]
                offsets += [(at, at + 1) for at in range(start, end)]
            else:
                ids.append(token)
                offsets.append((start, end))
        return ids, offsets

    def spellings(self, name: str) -> list[list[int]]:
        """Return the tokens of a name after a space, and its tokens where no space comes before it."""
        attached = self.tokenize(name)[0]
        if self._starts_spaced:
            bracket = self.tokenize("(")[0]
            bracketed = self.tokenize("(" + name)[0]
            if bracketed[: len(bracket)] == bracket:
                attached = bracketed[len(bracket) :]
        return [self.tokenize(" " + name)[0], attached]

    def attaches(self, tokens: Sequence[int]) -> bool:
        """Return whether a copy after the decoder's inputs `tokens` is spelled without a space."""
        follows_gap = self.spacing[tokens[-2:][0]][0]
        return self.spacing[tokens[-1]][1 if follows_gap else 2]

    def frame_length(self, prefix: str) -> int:
        """Return how many tokens a source has beside its document's: the prefix and the special tokens."""
        return len(self.source_opening + self.tokenize(prefix)[0] + self.source_closing)

    def summary_in(self, actions: list[int]) -> list[int]:
        """Return the part of the generated `actions` that is the summary. Only a chat model writes anything else."""
        return actions

    def text_of(self, tokens: Sequence[int]) -> str:
        """Decode tokens from the middle of a sequence, with their leading space and without special tokens."""
        ordinary = [t for t in tokens if t == self._line_break or (t < self._known and t not in self._special)]
        anchored = self.tokenizer.decode(self._anchor + ordinary, clean_up_tokenization_spaces=False)
        return self._substituted(anchored[self._anchor_length :])

    def _substituted(self, text: str) -> str:
        for pattern, replacement in self.substitutions.items():
            text = regex.sub(pattern, replacement, text)
        return text

    def _joined(self, text: str, following: str) -> str:
        """Concatenate two texts, without a space that the tokenizer has wrongly put between them."""
        return text[:-1] + self._substituted(text[-1:] + following)

    def render(self, actions: Sequence[int], names: Sequence[str]) -> tuple[str, list[Copy]]:
        """Return the text of `actions`, and where its copies stand. A copy is its name, character for character."""
        text = ""
        copies = []
        run = []
        for action in actions:
            if action < self.size:
                run.append(action)
                continue
            name = names[action - self.size]
            text = self._joined(text, self.text_of(run)).lstrip()
            run = []
            text = self._joined(text, space_after(text) + name[0]) + name[1:]
            copies.append(Copy(action - self.size, len(text) - len(name), len(text)))
        text = self._joined(text, self.text_of(run)).strip()
        return text, [copy for copy in copies if not _WORD_CHARACTER.match(text, copy.end)]  # "Indian" is no copy.

    def expand(self, actions: Sequence[int], names: Sequence[str]) -> list[int]:
        """Replace each copy in `actions` by its tokens, spaced as `render` spaces it."""
        tokens: list[int] = []
        for action in actions:
            if action < self.size:
                tokens.append(action)
            else:
                tokens += self.spellings(names[action - self.size])[self.attaches(tokens or [self.end_id])]
        return tokens

    def action_at(self, actions: Sequence[int], names: Sequence[str], character: int) -> int:
        """Return the index of the action that writes the given character of the rendered text."""
        lengths = range(1, len(actions) + 1)
        return bisect_right(lengths, character, key=lambda n: len(self.render(actions[:n], names)[0]))

    @cached_property
    def ordinary_words(self) -> list[str]:
        """Return the sorted lower-case words that are one token, which serve as a language's common words."""
        words = {piece[1:] for piece in self.pieces if piece.startswith(" ")}
        return sorted(word for word in words if word.isalpha() and word.islower())

    @cached_property
    def word_continuations(self) -> frozenset[int]:
        """Return the tokens that would run into a name copied before them: word pieces, and empty tokens."""
        runs_on = (not piece or _WORD_CHARACTER.match(piece) for piece in self.pieces)
        return frozenset(token for token, marked in enumerate(runs_on) if marked and token != self.end_id)

    @cached_property
    def spacing(self) -> list[tuple[bool, bool, bool]]:
        """Return `space_after` as a table, which a device can read.

        Each token has three flags: it ends in a space or an opening bracket; a copy attaches to it where it follows
        such a token; and a copy attaches to it where it follows a word.
        """

        def attaches(before: str, piece: str) -> bool:
            # A token that is part of a character mostly ends an opening quote, or is of a script without spaces.
            return piece[-1] == "\ufffd" or not space_after(before + piece) if piece else not self._starts_spaced

        return [(bool(_ENDS_IN_GAP.search(text)), attaches(" ", text), attaches("a", text)) for text in self.pieces]

    @cached_property
    def blanks(self) -> frozenset[int]:
        """Return the tokens that spell only white space or nothing, apart from the end token."""
        return frozenset(token for token, piece in enumerate(self.pieces) if not piece.strip()) - {self.end_id}

    @cached_property
    def word_starts(self) -> list[bool]:
        """Return for each token whether it begins a word: with a space, or in a script that has no spaces."""
        return [piece[:1].isspace() or bool(regex.match(UNSPACED, piece)) for piece in self.pieces]

    @cached_property
    def stops(self) -> list[bool]:
        """Return for each token whether it can end a sentence."""
        return [has_final_stop(piece) and not piece[0].isspace() for piece in self.pieces]

    @cached_property
    def pieces(self) -> list[str]:
        """Return each token's text in the middle of a sequence. A special token's text is empty."""
        known = min(self.size, self._known)
        texts = self.tokenizer.decode(
            [[*self._anchor, token] for token in range(known)],
            skip_special_tokens=True,
            clean_up_tokenization_spaces=False,
        )
        return [self._substituted(text[self._anchor_length :]) for text in texts] + [""] * (self.size - known)
