"""Adapts eros's rewards to TRL's own trainers, which pass no references and no entities."""

from collections.abc import Callable, Sequence
from typing import Any

from eros.data.columns import Columns
from eros.data.entity_cache import cached_entities, summary_entities
from eros.generation.summary import trace
from eros_extraction.errors import ErosError
from eros_extraction.loader import DEFAULT_EXTRACTOR, ExtractorLike, load_extractor
from eros_extraction.statements import answer_in, asserted_entities
from eros_rewards.plugin import RewardSpec, load_rewards
from eros_rewards.scores import score

_ENTITIES = {"source_entities", "reference_entities", "completion_entities"}


def load_reward(
    spec: RewardSpec,
    *,
    extractor: ExtractorLike = DEFAULT_EXTRACTOR,
    document_column: str | None = None,
    summary_column: str | None = None,
) -> Callable[..., list[float | None]]:
    """Load a reward, named as in `PPOConfig.rewards`, as a function for the `reward_funcs` of `trl.GRPOTrainer`.

    The source is the data's document column, or else the prompt. A model's thinking is not scored.

    Args:
        spec: A built-in's name, `NAME=WEIGHT`, `file.py:function` or a function.
        extractor: Tags the texts, for a reward that needs entities.
        document_column: The column of the sources. Default: a column with a usual name.
        summary_column: The column of the references. Default: a column with a usual name.
    """
    [reward] = load_rewards([spec])
    columns = Columns(document_column, summary_column)
    tagger = load_extractor(extractor) if reward.required & _ENTITIES else None

    def function(prompts: Sequence[Any], completions: Sequence[Any], **kwargs: Any) -> list[float | None]:
        header = [name for name, values in kwargs.items() if isinstance(values, list)]
        document = columns.find("document", header, "the data", required=False)
        summary = "references" if "references" in header and not summary_column else None
        summary = summary or columns.find("summary", header, "the data", required=reward.needs_references)
        sources = list(map(_text, kwargs[document] if document else prompts))
        texts = [answer_in(_text(completion)) for completion in completions]
        references = list(map(_text, kwargs[summary])) if summary else [None] * len(texts)
        inputs = kwargs | {"prompts": sources, "completions": texts, "references": references}
        if tagger:
            inputs["source_entities"] = cached_entities(tagger, sources)
            inputs["reference_entities"] = summary_entities(tagger, [text or "" for text in references])
            tagged = zip(texts, asserted_entities(tagger, texts), sources, strict=True)
            inputs["completion_entities"] = [trace(*row) for row in tagged]
        values = score([reward], inputs, [f"completion {at}" for at in range(len(texts))]).by_name[reward.name]
        return [None if value is None else reward.weight * value for value in values]

    function.__name__ = reward.name  # TRL logs the reward under this name.
    return function


def _text(cell: Any) -> str:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, list) and all(isinstance(turn, dict) and isinstance(turn.get("content"), str) for turn in cell):
        return "\n\n".join(turn["content"] for turn in cell)
    raise ErosError(f"the data holds {cell!r:.40} where a reward needs a text or a chat. Fill it in.")
