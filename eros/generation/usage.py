"""Writes the part of a model card that shows how to summarize, with transformers and with eros."""

import shutil
from pathlib import Path

from eros.data.chat import DOCUMENT, TEMPLATE_OPTIONS
from eros.generation.options import word_repetition_penalty
from eros.generation.processors import repetition
from eros.model.loader import auto_class
from eros.model.spancopy import SpanCopyModel

PROCESSORS_FILE = "logits_processors.py"
_WITH_EROS = """```python
from eros import Summarizer

summary = Summarizer.from_pretrained("FOLDER_OR_NAME")(document)
```"""
_WITH_TRANSFORMERS = """```python
from transformers import {auto_class}, AutoTokenizer, GenerationConfig

tokenizer = AutoTokenizer.from_pretrained("FOLDER_OR_NAME")
model = {auto_class}.from_pretrained("FOLDER_OR_NAME")
model.generation_config = GenerationConfig.from_pretrained("FOLDER_OR_NAME")
{tokenizing}
{generating}
summary = tokenizer.decode(ids[0, start:], skip_special_tokens=True, clean_up_tokenization_spaces=False).strip(){mends}
```"""
_WITH_PROCESSORS = f"""
# The folder has eros's rules against repetition. transformers' own n-gram blocking can break a name.
from runpy import run_path
from transformers.utils import cached_file

build = run_path(cached_file("FOLDER_OR_NAME", "{PROCESSORS_FILE}"))["repetition_processors"]
rules = build(model.generation_config, tokenizer, [document])
processors = [lambda ids, scores: rules(ids[:, start - 1 :], scores)]
ids = model.generate(**inputs, no_repeat_ngram_size=0, logits_processor=processors)"""


def usage(model: SpanCopyModel, needs_eros: bool, is_export: bool = False) -> str:
    """Return Markdown with code that takes `document` and gives `summary`. An export needs `copy_processors` too."""
    if needs_eros:
        return f"Only eros loads this folder. `eros export` makes one that loads without eros.\n\n{_WITH_EROS}"
    generation = model.generation_config
    has_rules = bool(generation.no_repeat_ngram_size or word_repetition_penalty(generation))
    limits = [f"Only eros {what}, so its summaries can differ." for what in only_with_eros(model)]
    if model.backbone.is_chat:
        limits.append(f"eros cuts a document whose request has more than {model.settings.max_source_length} tokens.")
    if has_rules and not is_export:
        limits.append("This code lacks eros's rules against repetition. `eros export` makes a folder that has them.")
    code = _WITH_TRANSFORMERS.format(
        auto_class=auto_class(model.backbone.config).__name__,
        tokenizing=_tokenizing_code(model),
        generating=_WITH_PROCESSORS if has_rules and is_export else "ids = model.generate(**inputs)",
        mends=_substituting_code(model.vocabulary.substitutions),
    )
    return "\n\n".join(["With transformers alone:", code, *limits, "With eros:", _WITH_EROS])


def copy_processors(folder: Path) -> None:
    """Copy eros's rules against repetition into an export, for the code in its card to run."""
    shutil.copyfile(repetition.__file__, folder / PROCESSORS_FILE)


def only_with_eros(model: SpanCopyModel) -> list[str]:
    """Return a phrase for each step in reading a document that eros takes for this model, and transformers cannot."""
    settings = model.settings
    window = model.backbone.window
    steps = ["picks the sentences that the model was trained to read"] if settings.picker else []
    if settings.max_source_length > window and not model.backbone.is_chat:
        steps.append(f"reads {settings.max_source_length} tokens in windows, and not the first {window}")
    return steps


def _tokenizing_code(model: SpanCopyModel) -> str:
    """Return code that sets `inputs`, and `start` to the position at which `generate` begins to write."""
    prefix = model.settings.source_prefix  # It is quoted on one line, so that it cannot close the card's code block.
    if not model.backbone.is_chat:
        text = f"{prefix!r} + document" if prefix else "document"
        length = min(model.settings.max_source_length, model.backbone.window)
        return f'inputs = tokenizer({text}, truncation=True, max_length={length}, return_tensors="pt")\nstart = 1'
    prompt = prefix if DOCUMENT in prefix else f"{prefix}\n\n{DOCUMENT}"
    options = "".join(f", {name}={value!r}" for name, value in TEMPLATE_OPTIONS.items())
    return (
        f'chat = [{{"role": "user", "content": {prompt!r}.replace({DOCUMENT!r}, document.strip()).strip()}}]\n'
        f'inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt"{options})\n'
        "start = inputs.input_ids.shape[1]"
    )


def _substituting_code(substitutions: dict[str, str]) -> str:
    lines = [f'\nsummary = re.sub(r"{pattern}", "{text}", summary).strip()' for pattern, text in substitutions.items()]
    return "\n\nimport re\n" + "".join(lines) if lines else ""
