"""Documents in, summaries out."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self, overload

import torch

from eros.data.examples import Example
from eros.data.preparation import prepare
from eros.inference.options import Decoding
from eros.inference.steering import Steering, check_wishes, with_room
from eros.inference.summary import Summary
from eros.inference.wishes import Texts, Wishes, wishes_for
from eros.inference.writing import write_summaries
from eros.limits import at_least
from eros.model.loading import load_model, set_reading
from eros.model.lora import merge_adapter
from eros.model.spancopy import SpanCopyModel
from eros.terminal import log, some
from extraction.entity import Extractor
from extraction.errors import ErosError, first_line
from extraction.loading import load_extractor

DTYPES = ("float32", "bfloat16", "float16")


class Summarizer:
    """Writes summaries with a model that eros trained, or with a plain one from the Hub.

    Build it with `from_pretrained`, then call it on a text or a list of texts.
    """

    def __init__(self, model: SpanCopyModel, extractor: Extractor, batch_size: int = 8) -> None:
        self._model, self._extractor, self.batch_size = model, extractor, batch_size
        at_least(self, 1, "batch_size")

    @classmethod
    def from_pretrained(
        cls,
        name: str | Path,
        *,
        device: str | None = None,
        dtype: str = "float32",
        extractor: str | None = None,
        max_source_length: int | None = None,
        batch_size: int = 8,
    ) -> Self:
        """Load by folder or Hub name. `extractor` and `max_source_length` default to those it was trained with."""
        if dtype not in DTYPES:
            raise ErosError(f"dtype is {dtype!r}. Set it to one of {', '.join(DTYPES)}.")
        target = _device(device)
        model = load_model(name, dtype)
        merge_adapter(model)
        set_reading(model, max_source_length, extractor)
        return cls(model.to(target), load_extractor(model.settings.extractor), batch_size)

    @overload
    def __call__(self, texts: str, **options: Any) -> Summary: ...
    @overload
    def __call__(self, texts: Iterable[str], **options: Any) -> list[Summary]: ...
    def __call__(
        self,
        texts: str | Iterable[str],
        *,
        entities: Texts = (),
        exclude: Texts = (),
        focus: Texts = (),
        words: int | None = None,
        **decoding: Any,
    ) -> Summary | list[Summary]:
        """One summary for a text, or a list in input order.

        `entities` must be mentioned, `exclude` must not, `focus` names labels to favour, and `words` is a length to aim
        for. The first three take a list for all texts, or a list for each.

        `decoding` takes `num_beams`, `max_target_length`, `min_target_length`, `length_penalty`,
        `no_repeat_ngram_size`, `do_sample`, `temperature` and `top_p`. Raises ErosError for a text that is blank, or
        that lacks an entity asked for.
        """
        examples = [Example(at, t, f"texts[{at}]") for at, t in enumerate([texts] if isinstance(texts, str) else texts)]
        for example in examples:
            if not isinstance(example.document, str) or not example.document.strip():
                raise ErosError(f"{example.origin} is {example.document!r:.40}. Pass the text of a document.")
        wishes = wishes_for(len(examples), entities, exclude, focus, words)
        summaries = list(self._summarize(examples, Decoding(**decoding), wishes))
        return summaries[0] if isinstance(texts, str) else summaries

    def _summarize(
        self,
        examples: Sequence[Example],
        decoding: Decoding,
        wishes: Sequence[Wishes] | None = None,
        judge: Extractor | None = None,
    ) -> Iterator[Summary]:
        """`judge` tags the summaries, in place of the extractor that finds what to copy."""
        model, steering = self._model, None
        generation = decoding.applied_to(model)
        if wishes:
            check_wishes(model, self._extractor.labels, wishes)
            generation = with_room(model, generation, wishes[0].words, fixed=decoding.max_target_length is not None)
        rows = prepare(examples, self._extractor, model.vocabulary, model.reading, tag_sources=model.head is not None)
        if wishes:
            steering = Steering(model, rows, wishes, generation)
            rows = steering.rows
        decode = steering.decode if steering else None
        truncated = []
        for at, written in enumerate(
            write_summaries(model, judge or self._extractor, rows, generation, self.batch_size, decode)
        ):
            summary = steering.annotate(at, written) if steering else written.summary
            truncated += [examples[at].origin] * summary.truncated
            if summary.unmet:
                log.warning(f"{examples[at].origin}: could not steer the summary as asked for {summary.unmet}.")
            yield summary
        if truncated:
            log.warning(
                f"{len(truncated)} of {len(examples)} summaries stop unfinished at max_target_length "
                f"{generation.max_new_tokens} ({some(truncated, 2)})."
            )


def _device(name: str | None) -> torch.device:
    if name is None:
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ErosError(f"device {name!r} cannot be used ({first_line(error)}). Try cpu, or leave it out.") from error
