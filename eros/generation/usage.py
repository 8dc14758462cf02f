"""The code in a summarizer's model card: how to get eros's text from it, with eros and with transformers."""

import inspect
import sys

from transformers import GenerationConfig

from eros.data.chat import DOCUMENT, TEMPLATE_OPTIONS
from eros.generation.options import word_repetition_penalty
from eros.generation.processors.ngrams import NoRepeatNGramOutsideNamesLogitsProcessor
from eros.generation.processors.words import RepeatedWordLogitsProcessor
from eros.model.spancopy import SpanCopyModel

_WITH_EROS = 'from eros import Summarizer\n\nsummary = Summarizer.from_pretrained("FOLDER_OR_NAME")(document)'
_LOADING = """from transformers import {auto}, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained("FOLDER_OR_NAME")
model = {auto}.from_pretrained("FOLDER_OR_NAME")
"""
_DECODING = (
    "summary = tokenizer.decode({ids}, skip_special_tokens=True, clean_up_tokenization_spaces=False){mend}.strip()"
)
_WITH_RULES = """
rules = LogitsProcessorList([
{rules}])
# transformers' own n-gram blocking can break a name.
ids = model.generate(**inputs, no_repeat_ngram_size=0, logits_processor={processors})
"""


def usage(model: SpanCopyModel, needs_eros: bool) -> str:
    """In Markdown. Each snippet takes `document` and gives `summary`."""
    if not needs_eros:
        parts = ["With transformers alone:", _fenced(_plain_snippet(model)), *_limits(model), "With eros:"]
    else:
        parts = ["This folder loads only with eros. `eros export` makes one that loads without it."]
    return "\n\n".join([*parts, _fenced(_WITH_EROS)])


def only_with_eros(model: SpanCopyModel) -> list[str]:
    """What eros does in reading for this model, and no other program can."""
    settings = model.settings
    window = model.backbone.window
    found = ["picks the sentences that the model was trained to read"] if settings.picker else []
    if settings.max_source_length > window and not model.backbone.is_chat:
        found.append(f"reads {settings.max_source_length} tokens in windows, and not the first {window}")
    return found


def _limits(model: SpanCopyModel) -> list[str]:
    if model.backbone.is_chat:
        return [f"eros cuts a document whose request has more than {model.settings.max_source_length} tokens."]
    return [f"Only eros {what}, so its summaries can differ." for what in only_with_eros(model)]


def _plain_snippet(model: SpanCopyModel) -> str:
    prefix = model.settings.source_prefix
    if model.backbone.is_chat:
        prompt = prefix if DOCUMENT in prefix else f"{prefix}\n\n{DOCUMENT}"
        options = "".join(f", {name}={value!r}" for name, value in TEMPLATE_OPTIONS.items())
        reading = (
            f'chat = [{{"role": "user", "content": {prompt!r}.replace({DOCUMENT!r}, document.strip()).strip()}}]\n'
            f'inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt"{options})\n'
            "start = inputs.input_ids.shape[1]\n"
        )
        processors = "[lambda ids, scores: rules(ids[:, start - 1 :], scores)]"
        ids = "ids[0, start:]"
    else:
        text = f"{prefix!r} + document" if prefix else "document"
        length = min(model.settings.max_source_length, model.backbone.window)
        reading = f'inputs = tokenizer({text}, truncation=True, max_length={length}, return_tensors="pt")\n'
        processors = "rules"
        ids = "ids[0]"
    decoding = _DECODING.format(ids=ids, mend="")
    if substitutions := model.vocabulary.substitutions:
        decoding += "\n\nimport re\n"
    for pattern, replacement in substitutions.items():
        decoding += f'\nsummary = re.sub(r"{pattern}", "{replacement}", summary).strip()'
    if not (rules := _rules(model.generation_config)):
        return f"{_loading(model)}{reading}ids = model.generate(**inputs)\n{decoding}"
    sources = (inspect.getsource(sys.modules[rule.__module__]) for rule in rules)
    quoted = "".join(f"{source[source.index('import re') :]}\n\n" for source in sources)
    made = "".join(f"    {rule.__name__}({setting}, tokenizer, [document]),\n" for rule, setting in rules.items())
    generating = _WITH_RULES.format(rules=made, processors=processors)
    return f"{quoted}from transformers import LogitsProcessorList\n{_loading(model)}{reading}{generating}{decoding}"


def _rules(generation: GenerationConfig) -> dict[type, float]:
    """The processors of eros's own that it asks for, each with its setting."""
    settings = {
        NoRepeatNGramOutsideNamesLogitsProcessor: generation.no_repeat_ngram_size,
        RepeatedWordLogitsProcessor: word_repetition_penalty(generation),
    }
    return {rule: setting for rule, setting in settings.items() if setting}


def _loading(model: SpanCopyModel) -> str:
    return _LOADING.format(auto=model.backbone.auto_class(model.backbone.config).__name__)


def _fenced(code: str) -> str:
    """A user's prompt is quoted on one line, which cannot close the fence."""
    return f"```python\n{code}\n```"
