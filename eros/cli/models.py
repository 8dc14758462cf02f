"""Builds a summarizer, its decoding options and a checker from a command's flags."""

from argparse import Namespace
from collections.abc import Sequence

from transformers import GenerationConfig, set_seed

from eros import distributed
from eros.cli.inputs import seed_of, wants_checker
from eros.cli.job import exit_unless_main_process, join_processes
from eros.cli.parser import DECODING, LOADING
from eros.data.examples import Example
from eros.generation.checker import Checker
from eros.generation.options import Decoding, word_repetition_penalty
from eros.generation.summarizer import Request, Summarizer
from eros.generation.summary import Summary
from eros.matmul import choose_matmul_backend
from eros.process import quiet_libraries
from eros.terminal import log
from eros_extraction.entity import Extractor
from eros_extraction.errors import ErosError
from eros_extraction.loader import ExtractorLike


def load_summarizer(args: Namespace, extractor: str | None) -> tuple[Summarizer, Decoding]:
    decoding = Decoding(**{name: getattr(args, name) for name in (*DECODING, "do_sample")})
    quiet_libraries()
    choose_matmul_backend()
    given = {name: getattr(args, name) for name in LOADING if getattr(args, name) is not None}
    summarizer = Summarizer.from_pretrained(args.model, extractor=extractor, use_kernels=args.use_kernels, **given)
    set_seed(seed_of(args))
    return summarizer, decoding


def load_checker(args: Namespace, extractor: ExtractorLike | None) -> Checker:
    choose_matmul_backend()
    given = {name: getattr(args, name) for name in ("threshold", "languages", "device", "batch_size")}
    options = {name: value for name, value in given.items() if value is not None}
    return Checker(args.checker or None, extractor=extractor, use_kernels=args.use_kernels, **options)


def write_for_scoring(
    args: Namespace, examples: Sequence[Example], scorer: Extractor | None, sets_decoding: bool = False
) -> tuple[Extractor, list[Summary]]:
    """Summarize the examples, and return the summaries after the extractor that tagged them.

    That extractor is `scorer`, or else the model's own, which the model always uses to copy and rewrite. Of several
    processes, only the main one returns. `sets_decoding` stores this model's decoding options in `args`, for later
    models.
    """
    join_processes(args)
    with distributed.synchronized_errors():
        summarizer, decoding = load_summarizer(args, extractor=None)
        scorer = scorer or summarizer.extractor
        if sets_decoding:
            _set_decoding(args, decoding.applied_to(summarizer.model))
        checker = load_checker(args, scorer) if wants_checker(args) else None
        verifier = checker if args.verify else None
        request = Request(decoding, None, bool(args.faithful), scorer, checker=verifier, candidates=args.candidates)
        mine = [examples[at] for at in distributed.shard(len(examples))]
        summaries = [summary for _, summary in summarizer.summarize_examples(mine, request)]
        summaries = list(checker.check_examples(mine, summaries)) if checker and not verifier else summaries
    summaries = [summary for part in distributed.gather_object(summaries) for summary in part]
    exit_unless_main_process()
    if all(summary.unanswered for summary in summaries):
        raise ErosError(f"{args.model} gave no summary, so there is nothing to score. Check the server.")
    return scorer, summaries


def _set_decoding(args: Namespace, generation: GenerationConfig) -> None:
    """Store the decoding options in `args`. The maximum length stays each model's own, as tokenizers differ."""
    args.num_beams = generation.num_beams or 1
    args.no_repeat_ngram_size = generation.no_repeat_ngram_size or 0
    args.word_repetition_penalty = word_repetition_penalty(generation)
    args.min_target_length = generation.min_new_tokens or 0
    args.do_sample = bool(generation.do_sample)
    if args.num_beams > 1:
        args.length_penalty = 1.0 if generation.length_penalty is None else generation.length_penalty
        args.encoder_repetition_penalty = generation.encoder_repetition_penalty or 1.0
    log.info(
        f"All models decode as {args.model} does, with num_beams {args.num_beams} and no_repeat_ngram_size "
        f"{args.no_repeat_ngram_size}. --own-decoding leaves each as it was saved."
    )
