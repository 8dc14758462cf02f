"""Searches with CTranslate2, in int8, for a model without a copy head."""

import shutil
import tempfile
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from transformers import GenerationConfig

from eros.data.alignment import Source
from eros.generation.processors.repetition import NoRepeatNGramOutsideNamesLogitsProcessor
from eros.model.folder import EXPORT_FOLDER
from eros.model.settings import SETTINGS_FILE
from eros.model.spancopy import SpanCopyModel
from eros_extraction.errors import ErosError, as_eros_error, first_line
from eros_extraction.versioned import read_versioned, write_versioned

FORMAT_VERSION = 1
_LACKS = {
    "encoder_repetition_penalty": (1, "keep less to their source"),
    "word_repetition_penalty": (0, "repeat more words"),
}
"""Each option that CTranslate2 lacks has the value that turns it off, and what summaries do without it."""


def lacking_options(generation: GenerationConfig) -> dict[str, str]:
    """Return a warning for each option that `generation` uses and CTranslate2 lacks."""
    return {
        name: f"CTranslate2 has no {name}, which this model was saved with. Its summaries {effect} there."
        for name, (off, effect) in _LACKS.items()
        if getattr(generation, name, None) not in (None, off)
    }


def _library() -> Any:
    with as_eros_error("CTranslate2 is not installed", "Run `pip install ctranslate2`.", ImportError):
        return import_module("ctranslate2")


def convert(model: SpanCopyModel, folder: Path) -> None:
    """Write the backbone of `model`, whose adapter is merged, to `folder`'s `EXPORT_FOLDER`."""
    converter = _library().converters.TransformersConverter
    with tempfile.TemporaryDirectory() as plain:
        if (config := model.backbone.config).model_type == "bart":
            config.normalize_before = False  # The converter reads it, and transformers no longer sets it.
        model.backbone.pretrained.save_pretrained(plain)
        model.vocabulary.tokenizer.save_pretrained(plain)
        try:
            converter(plain).convert(str(folder / EXPORT_FOLDER), quantization="int8")
        except (ValueError, KeyError, AttributeError, NotImplementedError) as error:
            shutil.rmtree(folder / EXPORT_FOLDER, ignore_errors=True)
            raise ErosError(
                f"CTranslate2 cannot convert this {config.model_type} ({first_line(error):.80}). Use transformers."
            ) from error
    write_versioned(folder / EXPORT_FOLDER / SETTINGS_FILE, FORMAT_VERSION, {})  # This marks it as complete.


class CTranslate2Search:
    """Runs the export in `folder`, or else converts the model first, which takes some seconds."""

    def __init__(self, model: SpanCopyModel, folder: Path, device: torch.device) -> None:
        if model.head is not None:
            raise ErosError("CTranslate2 cannot run a copy head. Use the folder that `eros export` makes without it.")
        if model.backbone.is_chat:
            raise ErosError("the ctranslate2 backend is for encoder-decoders. Leave it out, or serve it with vLLM.")
        if model.settings.max_source_length > (window := model.backbone.window):
            raise ErosError(f"CTranslate2 reads one window. Set max_source_length to {window} or less.")
        self.model = model
        self.tokenizer = model.vocabulary.tokenizer
        with tempfile.TemporaryDirectory() as scratch:
            if not (folder / EXPORT_FOLDER / SETTINGS_FILE).exists():
                convert(model, folder := Path(scratch))
            place = {"device": device.type, "device_index": device.index or 0, "intra_threads": torch.get_num_threads()}
            errors = RuntimeError, ValueError, KeyError, TypeError
            with as_eros_error(f"{folder}: CTranslate2 cannot load it", "Export it again.", *errors):
                read_versioned(folder / EXPORT_FOLDER / SETTINGS_FILE, FORMAT_VERSION)
                self.translator = _library().Translator(str(folder / EXPORT_FOLDER), **place)

    def __call__(
        self, sources: Sequence[Source], documents: list[str], generation: GenerationConfig, count: int
    ) -> list[list[int]]:
        """Return the actions of each source's `count` best beams.

        CTranslate2's own n-gram blocking breaks names, so it stays off. A summary that eros's blocking would not allow
        is written again from its longest allowed start, with its repeated n-grams suppressed.
        """
        found = self._search(sources, generation, count)
        if not (size := generation.no_repeat_ngram_size):
            return found
        blocking = NoRepeatNGramOutsideNamesLogitsProcessor(size, self.tokenizer, documents)
        for at, actions in enumerate(found):
            source = sources[at // count]
            repeats = list[list[int]]()
            while (place := self._first_repeat(blocking, at // count, actions, size)) is not None:
                repeats.append(actions[max(0, place + 1 - size) : place + 1])
                [actions] = self._search([source], generation, 1, actions[:place], repeats)
            found[at] = actions
        return found

    def _first_repeat(
        self, blocking: NoRepeatNGramOutsideNamesLogitsProcessor, document: int, actions: list[int], size: int
    ) -> int | None:
        """Return the index of the first token that `blocking` would have ruled out, or None."""
        seen = set()
        for end in range(size, len(actions) + 1):
            ngram = tuple(actions[end - size : end])
            if ngram in seen and not blocking.continues_name(document, actions[: end - 1], ngram[-1]):
                return end - 1
            seen.add(ngram)
        return None

    def _search(
        self,
        sources: Sequence[Source],
        generation: GenerationConfig,
        count: int,
        prefix: Sequence[int] = (),
        suppressed: Sequence[list[int]] = (),
    ) -> list[list[int]]:
        tokens = self.tokenizer.convert_ids_to_tokens
        end = self.model.vocabulary.end_id
        forced = self.model.opening[1:]
        start = tokens([*forced, *prefix])
        sampling = {"sampling_topk": generation.top_k or 0, "sampling_topp": generation.top_p or 1}
        sampling["sampling_temperature"] = generation.temperature or 1
        if generation.do_sample:
            _library().set_random_seed(int(torch.randint(2**31, ())))
        results = self.translator.translate_batch(
            [tokens(source.ids.tolist()) for source in sources],
            target_prefix=[start] * len(sources) if start else None,
            suppress_sequences=list(map(tokens, suppressed)) or None,
            beam_size=generation.num_beams or 1,
            num_hypotheses=count,
            length_penalty=1 if generation.length_penalty is None else generation.length_penalty,
            repetition_penalty=generation.repetition_penalty or 1,
            min_decoding_length=generation.min_new_tokens or 0,
            max_decoding_length=generation.max_new_tokens,
            max_input_length=0,
            end_token=[end],
            return_end_token=True,
            **sampling if generation.do_sample else {},
        )
        # A search can end with fewer than were asked for.
        found = (best for result in results for best in (result.hypotheses * count)[:count])
        return [self.tokenizer.convert_tokens_to_ids(best[len(forced) :]) for best in found]
