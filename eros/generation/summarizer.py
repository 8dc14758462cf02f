"""Documents in, summaries out."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self, overload

import torch

from eros.data.examples import Example
from eros.extraction.entity import Extractor
from eros.extraction.errors import ErosError, first_line
from eros.extraction.loading import load_extractor
from eros.extraction.pretrained import set_kernels
from eros.generation.constraints import Texts, constraints_for
from eros.generation.options import Decoding
from eros.generation.stream import Request, summarize
from eros.generation.summary import Summary
from eros.limits import at_least
from eros.model.loading import load_model, set_reading
from eros.model.lora import merge_adapter
from eros.model.spancopy import SpanCopyModel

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
        use_kernels: bool = False,
    ) -> Self:
        """Load by folder or Hub name. `extractor` and `max_source_length` default to those it was trained with."""
        if dtype not in DTYPES:
            raise ErosError(f"dtype is {dtype!r}. Set it to one of {', '.join(DTYPES)}.")
        target = _device(device)
        model = load_model(name, dtype)
        merge_adapter(model)
        set_reading(model, max_source_length, extractor)
        set_kernels(model.to(target), use_kernels)
        return cls(model, load_extractor(model.settings.extractor, use_kernels=use_kernels), batch_size)

    @overload
    def __call__(self, texts: str, **options: Any) -> Summary: ...
    @overload
    def __call__(self, texts: Iterable[str], **options: Any) -> list[Summary]: ...
    def __call__(
        self,
        texts: str | Iterable[str],
        *,
        faithful: bool = False,
        entities: Texts = (),
        exclude: Texts = (),
        focus: Texts = (),
        words: int | None = None,
        **decoding: Any,
    ) -> Summary | list[Summary]:
        """One summary for a text, or a list in input order.

        `faithful` rewrites a summary until its source supports each of its entities; `Summary.faithful` says whether
        that worked.

        `entities` must be mentioned, `exclude` must not, `focus` names labels to favor, and `words` is a length to aim
        for. The first three take a list for all texts, or a list for each.

        `decoding` takes `num_beams`, `max_target_length`, `min_target_length`, `length_penalty`,
        `no_repeat_ngram_size`, `do_sample`, `temperature` and `top_p`. Raises ErosError for a text that is blank, or
        that lacks an entity asked for.
        """
        examples = [Example(at, t, f"texts[{at}]") for at, t in enumerate([texts] if isinstance(texts, str) else texts)]
        for example in examples:
            if not isinstance(example.document, str) or not example.document.strip():
                raise ErosError(f"{example.origin} is {example.document!r:.40}. Pass the text of a document.")
        constraints = constraints_for(len(examples), entities, exclude, focus, words)
        summaries = [
            summary for _, summary in self._summarize(examples, Request(Decoding(**decoding), constraints, faithful))
        ]
        return summaries[0] if isinstance(texts, str) else summaries

    def _summarize(self, examples: Sequence[Example], request: Request) -> Iterator[tuple[Example, Summary]]:
        return summarize(self._model, self._extractor, self.batch_size, examples, request)


def _device(name: str | None) -> torch.device:
    if name is None:
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ErosError(f"device {name!r} cannot be used ({first_line(error)}). Try cpu, or leave it out.") from error
