"""Keeps a search away from names that the source does not support. It works on text, so any tokenizer will do."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import regex
import torch
from torch import Tensor
from transformers import LogitsProcessor

from eros.data.batches import PAD
from eros.model.spancopy import SpanCopyModel
from eros_extraction.support import without_article
from eros_extraction.values import Words
from eros_extraction.words import STOP, scan, words

_ACTIONS_TRIED = 128
"""This many of the likeliest actions are tried at each step. A beam with none allowed among them is given up."""
_BEFORE_CAPITAL = regex.compile(r'[:\n]|["“]\Z')
"""After this, as at a sentence's start, an ordinary word may have a capital."""
_SPELLINGS_TRIED = 20


class WordFilter:
    """Decides which words may be written about one document.

    A word with a capital or a number in it must be one of the source's. The filter also learns from each entity that
    turns out to be unsupported.
    """

    def __init__(self, document: str, ordinary: Sequence[str]) -> None:
        """Index the document. The sorted `ordinary` words may start a sentence with a capital in any summary."""
        found = list(scan(document))
        self._ordinary = ordinary
        self._source = f" {' '.join(word for word, _, _ in found)} "
        self._known = {"i", *(word for word, _, _ in found)}
        self._spellings = sorted({document[start:end].casefold() for _, start, end in found})
        self._banned: set[Words] = set()
        self._bound: set[Words] = set()
        """These runs of words may continue only as they do in the source."""
        self.longest = 1
        """No rule looks at more words than this."""

    def permit(self, name: str) -> None:
        """Allow a supported name's words. They may be a variant that the source lacks, as "Scottish" for "Scotland"."""
        self._known.update(words(name))

    def forbid(self, names: Iterable[str]) -> None:
        """Ban each name from the word at which it leaves the source, so that no half of the name is left standing.

        If "two years" was ruled out earlier and "two months" comes next, "two" is bound to the source's wording.
        """
        stems = {ban[:-1] for ban in self._banned if len(ban) > 1}
        for name in names:
            found = list(scan(name))[1:]
            if any(_is_name(word, name[start]) and word not in self._known for word, start, _ in found):
                continue  # The rule on capitals and numbers covers this name.
            key = without_article(words(name))
            ban = next((key[:n] for n in range(1, len(key)) if not self._has(key[:n])), key)
            if ban[:-1] in stems:
                self._bound.add(ban[:-1])
            if ban:
                self._banned.add(ban)
                self.longest = max(self.longest, len(ban))

    def allows(self, text: str, new_from: int, finished: bool) -> bool:
        """Return whether the words that reach past `new_from` are allowed. Unless `finished`, the last may grow."""
        text = text.rstrip("\ufffd")  # U+FFFD stands for an unfinished character.
        found = list(scan(text))
        for at, (word, start, end) in enumerate(found):
            # Two characters back, since only now may it show that "1," did not go on to "1,000".
            if end < new_from - 2 or word == STOP:
                continue
            before = tuple(earlier for earlier, _, _ in found[max(0, at - self.longest) : at])
            attached = at > 0 and not text[found[at - 1][2] : start].strip(" -")
            is_initial = at == 0 or before[-1] == STOP or bool(_BEFORE_CAPITAL.search(text, found[at - 1][2], start))
            is_ordinary = is_initial and _has_word(self._ordinary, text[start:end].casefold())
            free = is_ordinary or not _is_name(word, text[start])
            if (free or word in self._known) and self._may_follow(before, word, attached):
                continue
            lists = [self._spellings, self._ordinary] if is_initial else [self._spellings]
            grown = (longer for known in lists for longer in _starting_with(known, text[start:].casefold()))
            if finished or not any(self._may_follow(before, words(longer)[0], attached) for longer in grown):
                return False
        return True

    def _may_follow(self, before: Words, word: str, attached: bool) -> bool:
        for stem in (before[at:] for at in range(len(before) + 1)):
            run = (*stem, word)
            if run in self._banned or (attached and stem in self._bound and not self._has(run)):
                return False
        return True

    def _has(self, run: Words) -> bool:
        return f" {' '.join(run)} " in self._source


@dataclass(frozen=True)
class Rewrite:
    """Describes one row's search, which writes the actions `prefix` and then continues under `word_filter`."""

    word_filter: WordFilter
    prefix: list[int]
    names: list[str]


class SupportedEntityLogitsProcessor(LogitsProcessor):
    """Masks banned actions after the softmax, without renormalizing, so a beam that needed one falls behind."""

    def __init__(self, model: SpanCopyModel, rewrites: Sequence[Rewrite], beams: int) -> None:
        self.vocabulary = model.vocabulary
        self.opening = len(model.opening)
        self.rewrites = rewrites
        self.beams = beams

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        """Mask the scores [N, V + E], given the actions so far [N, T]. N is the rows times their beams."""
        if input_ids.shape[1] < self.opening:
            return scores
        allowed = torch.zeros(scores.shape, dtype=torch.bool)
        likeliest = scores.topk(min(_ACTIONS_TRIED, scores.shape[1])).indices.tolist()
        for at, steps in enumerate(input_ids[:, self.opening :].tolist()):
            taken = [action for action in steps if action != PAD]
            allowed[at, self._allowed(self.rewrites[at // self.beams], taken, likeliest[at])] = True
        return scores.masked_fill(~allowed.to(scores.device), -torch.inf)

    def _allowed(self, rewrite: Rewrite, taken: list[int], likeliest: list[int]) -> list[int]:
        if len(taken) < len(rewrite.prefix):
            return [rewrite.prefix[len(taken)]]
        vocabulary = self.vocabulary
        actions = []
        width = vocabulary.size + len(rewrite.names)
        if any(action >= width for action in taken):
            return []  # A beam that was given up, and has been filled with anything.
        recent = taken[len(rewrite.prefix) :][-8 - 4 * rewrite.word_filter.longest :]
        new_from = len(vocabulary.render(recent, rewrite.names)[0])
        for action in (action for action in likeliest if action < width):
            text = vocabulary.render([*recent, action], rewrite.names)[0]
            if rewrite.word_filter.allows(text, new_from, finished=action == vocabulary.end_id):
                actions.append(action)
                if len(actions) > self.beams:
                    break
        return actions


def _is_name(word: str, first_character: str) -> bool:
    """Return whether a word is capitalized or a number. `word` is normalized, which writes "two" in digits."""
    return first_character.isupper() or word[0].isdigit()


def _starting_with(known: Sequence[str], start: str) -> list[str]:
    at = bisect_left(known, start)
    return [word for word in known[at : at + _SPELLINGS_TRIED] if word.startswith(start) and words(word)]


def _has_word(known: Sequence[str], word: str) -> bool:
    at = bisect_left(known, word)
    return word in known[at : at + 1]
