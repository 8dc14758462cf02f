"""Keeps out of stage one the references' sentences that the checker fails, which would teach the model to invent."""

from collections.abc import Callable, Iterable
from itertools import islice
from time import monotonic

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
from eros_rewards.claims.scorer import UNSUPPORTED, supported_part

_BATCH = 16
_FEWEST_SHARE = 0.05
"""If fewer of the rows get a target, the checker is unfit for the table."""
_MOST_DROPPED = 0.5
"""If more of the references fail, their style is at fault, and the few that pass would teach that style as well."""
_LEAST_LENGTH = 0.8
"""A model's own summary keeps its first sentences, until they have this share of the reference's words."""


class ReferenceCheck:
    """Chooses the training targets, a share of the rows on each rank. A dry run does one batch, and keeps all rows."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.seconds = 0.0
        """After a dry run, this is the time that all the rows would take."""

    def run(self) -> None:
        """Shorten, replace or drop the references of the set-up's examples."""
        examples = self.setup.examples
        targets = self._map(self._supported_references, examples, len(examples), "Checking references")
        rows = list(zip(targets, (example.summary for example in examples), strict=False))
        whole = sum(target == reference for target, reference in rows)
        failed = targets.count("")
        outcome = f"{failed} are left out"
        if failed > _MOST_DROPPED * len(targets) and not self.setup.is_chat:
            failing = (example for example, target in zip(examples, targets, strict=False) if not target)
            own = self._map(self._own_summaries, failing, failed, "Summarizing", len(examples) / len(targets))
            written = iter(own)
            targets = [target or next(written, "") for target in targets]
            left_out = targets.count("")
            outcome = f"{failed - left_out} give way to the starting model's own summaries, {left_out} are left out"
            log.warning(f"{examples.source}: most references fail the checker. `eros data write` writes better ones.")
        if self.setup.args.dry_run:
            return
        if sum(map(bool, targets)) < _FEWEST_SHARE * len(targets):
            log.warning(f"{examples.source}: nearly nothing passes the checker, so every reference is trained on.")
            return
        log.info(
            f"Of {len(rows)} references, {whole} pass the checker, {outcome}, and {len(rows) - whole - failed} lose "
            "the sentences that fail. `--check_references false` trains on all as they are."
        )
        examples.replace_summaries(targets)

    def _map(
        self,
        work: Callable[[list[Example]], list[str]],
        rows: Iterable[Example],
        count: int,
        title: str,
        scale: float = 1,
    ) -> list[str]:
        """Return the texts that `work` gives for the rows. `scale` says how many rows each stands for in a dry run."""
        mine = distributed.shard(count)
        is_trial = self.setup.args.dry_run
        own = islice(rows, mine.start, min(mine.stop, mine.start + _BATCH) if is_trial else mine.stop)
        texts = list[str]()
        began = monotonic()
        with distributed.rank_local(), progress_bar(title, len(mine), hidden=is_trial) as bar, no_bars():
            while batch := list(islice(own, _BATCH)):
                texts += work(batch)
                bar.update(len(batch))
        self.seconds += (monotonic() - began) * scale * len(mine) / max(1, len(texts))
        return distributed.gather_list(texts)

    def _supported_references(self, examples: list[Example]) -> list[str]:
        """Return each reference, or what is left of it. A reference is checked in the form that repair gives it."""
        extractor = self.setup.extractor
        texts = references = [example.summary or "" for example in examples]
        if self.setup.args.repair_references:
            rows = zip(references, summary_entities(extractor, references), examples, strict=True)
            texts = [repair(text, names, e.document, e.document, extractor.spec).text for text, names, e in rows]
        checked = zip(references, texts, self._supported_parts(examples, texts), strict=True)
        return [reference if part == text else part for reference, text, part in checked]

    def _own_summaries(self, examples: list[Example]) -> list[str]:
        """Return what holds of the starting model's summaries, each cut to about its reference's length."""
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
        return self._supported_parts(examples, texts)

    def _supported_parts(self, examples: list[Example], texts: list[str]) -> list[str]:
        """Return each text without its failing sentences. A text that merely cannot be verified stays whole."""
        assert self.setup.checker
        documents = [example.document for example in examples]
        found = self.setup.checker.claims(documents, texts, summary_entities(self.setup.extractor, texts))
        return [
            supported_part(text, claims) if any(claim.verdict == UNSUPPORTED for claim in claims) else text
            for text, claims in zip(texts, found, strict=True)
        ]
