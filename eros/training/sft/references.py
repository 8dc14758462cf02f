"""Keeps out of stage one's loss the sentences that the checker fails, which would teach the model to invent."""

from collections.abc import Callable, Iterable
from copy import copy
from itertools import islice
from time import monotonic
from typing import NamedTuple

from eros import distributed
from eros.data.entity_cache import summary_entities
from eros.data.examples import Example, Examples
from eros.data.preparation import Truncation, prepare
from eros.data.repair import repair
from eros.generation.loop import DecodingLoop
from eros.generation.options import Decoding
from eros.terminal import log, no_bars, progress_bar
from eros.training.dry_run import TRIAL_ROWS
from eros.training.setup import Setup
from eros_extraction.batching import typical_by_length
from eros_extraction.sentences import sentence_spans
from eros_extraction.words import count_words
from eros_rewards.checks.degeneration import find_hedge
from eros_rewards.claims.scorer import SUPPORTED, UNSUPPORTED

_BATCH = 16
_FEWEST_SHARE = 0.05
"""If fewer of the rows get a target, the checker is unfit for the table."""
_MOST_DROPPED = 0.5
"""If more of the references fail, their style is at fault, and the few that pass would teach that style as well."""
_LEAST_LENGTH = 0.8
"""A model's own summary keeps its first sentences, until they have this share of the reference's words."""


class Checked(NamedTuple):
    """Holds a target, which is empty if none of it passes, and those of its claims that take no loss.

    Those claims stay in the text. Without them, a summary would begin with a side detail, or end before its point.
    """

    text: str
    failed_claims: tuple[str, ...] = ()


class ReferenceCheck:
    """Chooses the training targets, a share of the rows on each rank."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup

    def forecast(self) -> float:
        """Return the seconds that all rows would take, from a few typical ones. No reference changes."""
        few = copy(examples := self.setup.examples)
        typical = typical_by_length([example.size for example in examples], TRIAL_ROWS * distributed.world_size())
        few.keep([at in typical for at in range(len(examples))])
        began = monotonic()
        self._targets(few)
        return (monotonic() - began) * len(examples) / len(few)

    def run(self) -> None:
        """Mask, replace or drop the references of the set-up's examples."""
        examples = self.setup.examples
        checked, targets = self._targets(examples)
        kept = sum(bool(target.text) for target in targets)
        if kept < _FEWEST_SHARE * len(targets):
            log.warning(f"{examples.source}: nearly nothing passes the checker, so every reference is trained on.")
            return
        masked = sum(bool(target.failed_claims) for target in checked)
        passed = sum(bool(target.text) for target in checked)
        outcome = f"{len(targets) - kept} are left out"
        if targets is not checked:
            outcome = f"{kept - passed} give way to the starting model's own summaries, {outcome}"
            log.warning(f"{examples.source}: most references fail the checker. `eros data write` writes better ones.")
        log.info(
            f"Of {len(targets)} references, {passed - masked} pass the checker, {outcome}, and {masked} take no loss "
            "on the sentences that fail. `--check_references false` trains on all as they are."
        )
        examples.replace_summaries(targets)

    def _targets(self, examples: Examples) -> tuple[list[Checked], list[Checked]]:
        """Return the checked references, and the targets. Those differ only if most of the references fail."""
        checked = _map(self._checked_references, examples, len(examples), "Checking references")
        failed = sum(not target.text for target in checked)
        if failed <= _MOST_DROPPED * len(checked) or self.setup.is_chat:
            return checked, checked
        failing = (example for example, target in zip(examples, checked, strict=True) if not target.text)
        written = iter(_map(self._own_summaries, failing, failed, "Summarizing"))
        return checked, [target if target.text else next(written) for target in checked]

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
        """Fail the claims that are unsupported, or only name a topic. A text is lost if then no claim passes."""
        assert self.setup.checker
        documents = [example.document for example in examples]
        found = self.setup.checker.claims(documents, texts, summary_entities(self.setup.extractor, texts))
        checked = []
        for text, claims, document in zip(texts, found, documents, strict=True):
            verdicts = [UNSUPPORTED if find_hedge(claim.text, document) else claim.verdict for claim in claims]
            failed = tuple(
                claim.text for claim, verdict in zip(claims, verdicts, strict=True) if verdict == UNSUPPORTED
            )
            checked.append(Checked("") if failed and SUPPORTED not in verdicts else Checked(text, failed))
        return checked


def _map(
    work: Callable[[list[Example]], list[Checked]], rows: Iterable[Example], count: int, title: str
) -> list[Checked]:
    mine = distributed.shard(count)
    own = islice(rows, mine.start, mine.stop)
    targets = list[Checked]()
    with distributed.rank_local(), progress_bar(title, len(mine)) as bar, no_bars():
        while batch := list(islice(own, _BATCH)):
            targets += work(batch)
            bar.update(len(batch))
    return distributed.gather_list(targets)
