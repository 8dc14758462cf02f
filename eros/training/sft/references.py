"""Keeps out of stage one's loss the sentences that the checker fails, which would teach the model to invent."""

from collections.abc import Callable, Iterable
from itertools import islice
from time import monotonic
from typing import NamedTuple

from eros import distributed
from eros.data.entity_cache import summary_entities
from eros.data.examples import Example
from eros.data.preparation import Truncation, prepare
from eros.data.repair import repair
from eros.generation.loop import DecodingLoop
from eros.generation.options import Decoding
from eros.terminal import log, no_bars, progress_bar
from eros.training.setup import Setup
from eros_extraction.sentences import sentence_spans
from eros_extraction.words import count_words
from eros_rewards.claims.scorer import SUPPORTED, UNSUPPORTED

_BATCH = 16
_FEWEST_SHARE = 0.05
"""If fewer of the rows get a target, the checker is unfit for the table."""
_MOST_DROPPED = 0.5
"""If more of the references fail, their style is at fault, and the few that pass would teach that style as well."""
_LEAST_LENGTH = 0.8
"""A model's own summary keeps its first sentences, until they have this share of the reference's words."""


class Checked(NamedTuple):
    """Holds a target, which is empty if none of it passes, and the numbers of its claims that take no loss.

    Those claims stay in the text. Without them, a summary would begin with a side detail, or end before its point.
    """

    text: str
    failed_claims: tuple[int, ...] = ()


class ReferenceCheck:
    """Chooses the training targets, a share of the rows on each rank. A dry run does one batch, and keeps all rows."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.seconds = 0.0
        """After a dry run, this is the time that all the rows would take."""

    def run(self) -> None:
        """Mask, replace or drop the references of the set-up's examples."""
        examples = self.setup.examples
        targets = self._map(self._checked_references, examples, len(examples), "Checking references")
        masked = sum(bool(target.failed_claims) for target in targets)
        failed = sum(not target.text for target in targets)
        outcome = f"{failed} are left out"
        if failed > _MOST_DROPPED * len(targets) and not self.setup.is_chat:
            failing = (example for example, target in zip(examples, targets, strict=False) if not target.text)
            own = self._map(self._own_summaries, failing, failed, "Summarizing", len(examples) / len(targets))
            written = iter(own)
            targets = [target if target.text else next(written, target) for target in targets]
            left_out = sum(not target.text for target in targets)
            outcome = f"{failed - left_out} give way to the starting model's own summaries, {left_out} are left out"
            log.warning(f"{examples.source}: most references fail the checker. `eros data write` writes better ones.")
        if self.setup.args.dry_run:
            return
        if sum(bool(target.text) for target in targets) < _FEWEST_SHARE * len(targets):
            log.warning(f"{examples.source}: nearly nothing passes the checker, so every reference is trained on.")
            return
        log.info(
            f"Of {len(targets)} references, {len(targets) - masked - failed} pass the checker, {outcome}, and {masked} "
            "take no loss on the sentences that fail. `--check_references false` trains on all as they are."
        )
        examples.replace_summaries(targets)

    def _map(
        self,
        work: Callable[[list[Example]], list[Checked]],
        rows: Iterable[Example],
        count: int,
        title: str,
        scale: float = 1,
    ) -> list[Checked]:
        """Return what `work` gives for the rows. `scale` says how many rows each stands for in a dry run."""
        mine = distributed.shard(count)
        is_trial = self.setup.args.dry_run
        own = islice(rows, mine.start, min(mine.stop, mine.start + _BATCH) if is_trial else mine.stop)
        texts = list[Checked]()
        began = monotonic()
        with distributed.rank_local(), progress_bar(title, len(mine), hidden=is_trial) as bar, no_bars():
            while batch := list(islice(own, _BATCH)):
                texts += work(batch)
                bar.update(len(batch))
        self.seconds += (monotonic() - began) * scale * len(mine) / max(1, len(texts))
        return distributed.gather_list(texts)

    def _checked_references(self, examples: list[Example]) -> list[Checked]:
        """Check each reference in the form that repair will give it."""
        extractor = self.setup.extractor
        texts = references = [example.summary or "" for example in examples]
        if self.setup.args.repair_references:
            rows = zip(references, summary_entities(extractor, references), examples, strict=True)
            texts = [repair(text, names, e.document, e.document, extractor.spec).text for text, names, e in rows]
        checked = zip(references, self._checked(examples, texts), strict=True)
        return [Checked(text and reference, failed) for reference, (text, failed) in checked]

    def _own_summaries(self, examples: list[Example]) -> list[Checked]:
        """Return the starting model's summaries, each cut to about its reference's length."""
        setup = self.setup
        model = setup.model.to(setup.args.device)
        rows = prepare(examples, setup.extractor, model.vocabulary, model.reading, bool(model.head), Truncation(""))
        with setup.args.autocast():
            done = DecodingLoop(model, setup.extractor, rows, Decoding().applied_to(model)).run(_BATCH)
        texts = []
        for completion, example in zip(done, examples, strict=True):
            summary = completion.summary
            ends = [end for _, end in sentence_spans(summary)][: -1 if summary.truncated else None]
            wanted = _LEAST_LENGTH * count_words(example.summary or "")
            long_enough = (end for end in ends if count_words(summary[:end]) >= wanted)
            texts.append(summary[: next(long_enough, max(ends, default=0))])
        return self._checked(examples, texts)

    def _checked(self, examples: list[Example], texts: list[str]) -> list[Checked]:
        """A text is lost if a claim fails and none passes. A claim that merely cannot be verified is trained on."""
        assert self.setup.checker
        documents = [example.document for example in examples]
        found = self.setup.checker.claims(documents, texts, summary_entities(self.setup.extractor, texts))
        checked = []
        for text, claims in zip(texts, found, strict=True):
            failed = tuple(at for at, claim in enumerate(claims) if claim.verdict == UNSUPPORTED)
            is_lost = failed and all(claim.verdict != SUPPORTED for claim in claims)
            checked.append(Checked("") if is_lost else Checked(text, failed))
        return checked
