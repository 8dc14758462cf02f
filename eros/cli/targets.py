"""Runs `eros data write`, which makes a training table from documents."""

from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from statistics import median
from typing import Any

from eros.cli.inputs import InputFiles, check_outputs
from eros.cli.job import Job
from eros.cli.models import load_checker
from eros.cli.output import emit_figures
from eros.data.examples import Example
from eros.data.tables import write_table
from eros.generation.checker import Checker
from eros.generation.constraints import constraints_for
from eros.generation.served import SERVED, first_request
from eros.generation.summarizer import Request, Summarizer
from eros.generation.summary import Summary
from eros.generation.teachers import LOCAL_TEACHER, PROMPT, Answers, ChatTeacher, Teacher
from eros.limits import at_least
from eros.model.loader import is_chat_model
from eros.process import quiet_libraries
from eros.terminal import in_batches, log, no_bars
from eros_extraction.errors import ErosError
from eros_extraction.language import foreign_language
from eros_extraction.words import count_words
from eros_rewards.chat_client import ChatClient
from eros_rewards.claims.scorer import SUPPORTED, is_unanswered

_DEFAULT_WORDS = 25
_CHARS_PER_TOKEN = 4
_BATCHES_AT_A_TIME = 4


def write(args: Namespace) -> None:
    at_least(args, 1, "words", "batch_size")
    is_served = (args.teacher or "").startswith(SERVED)
    if args.requests and not is_served:
        raise ErosError("each request of a batch names its model. Give --teacher llm:MODEL.")
    if args.replies and args.teacher and not is_served:
        raise ErosError(f"--replies has the answers, so {args.teacher} would write nothing. Leave out --teacher.")
    args.resume |= bool(args.replies)
    args.batch_size = args.batch_size or 8
    inputs = InputFiles([args.file], args, optional=["summary"])
    set_aside = args.output.with_name(f"{args.output.stem}.set_aside.jsonl")
    if args.requests and args.requests.suffix != ".jsonl":
        raise ErosError(f"--requests writes JSON Lines. End the name {args.requests} in .jsonl.")
    check_outputs([args.output, set_aside, args.requests], [*inputs.names, args.replies])
    foreign = [example for example in inputs.examples if foreign_language(example.document, args.languages or ["en"])]
    if 2 * len(foreign) > len(inputs.examples):  # The teacher would be paid for targets that cannot pass.
        advice = "Give a --checker and an --extractor for their language, and name it in --languages."
        raise ErosError(f"the checker cannot verify {len(foreign)} documents, such as {foreign[0].origin}. {advice}")
    lengths = [count_words(example.summary) for example in inputs.examples if example.summary]
    words = args.words or round(median(lengths or [_DEFAULT_WORDS]))
    answers = Answers(args.output.with_name(f".{args.output.name}.answers"))
    if not args.resume and (earlier := [str(path) for path in (answers.path, set_aside) if path.exists()]):
        raise ErosError(f"an earlier job left {' and '.join(earlier)}. Add --resume, or name another table to write.")
    quiet_libraries()
    checker = cache(lambda: load_checker(args, args.extractor))
    with Job(args, inputs.examples, all_row_flags=[]) as job:
        if args.dry_run:
            emit_figures(_estimate(job.left, args.prompt or PROMPT, words), args.json)
            return
        if args.replies:
            answers.add_batch_output(args.replies, inputs.examples)
        is_batch = args.requests or args.replies
        name = (args.teacher or "").removeprefix(SERVED)
        client = ChatClient(name, args.batch_size, "teacher") if is_served and not is_batch else None
        chat = ChatTeacher(answers, client, checker, args.prompt or PROMPT, words, len(inputs.examples))
        teacher = chat if is_served or is_batch else _local_teacher(args, checker, words)
        counts, failed = _write_rows(job, teacher, checker, writes=not args.requests or bool(args.replies))
    figures = {"documents": len(inputs.examples), "earlier": len(job.earlier), **counts}
    if args.requests:
        _write_requests(args, chat)
        figures["requests"] = len(chat.unanswered)
    elif chat.unanswered:
        how = "--requests FILE --resume writes them anew" if args.replies else "--resume sends them again"
        log.warning(f"{len(chat.unanswered)} requests have no answer, counting second tries. {how}.")
    emit_figures(figures | (answers.tokens if teacher is chat else {}), args.json)
    if failed or set_aside.exists():
        write_table(set_aside, ["id", "document", "summary", "original", "failing_claims"], failed)
    if failed:
        log.warning(f"the checker does not pass the targets of {len(failed)} documents, which are in {set_aside}.")
    if not (args.requests or job.earlier or counts["kept"] or counts["written"]):
        raise ErosError(f"no target passed, so {args.output} was not written. Try another --teacher or --checker.")
    inputs.close()


def _estimate(examples: Sequence[Example], prompt: str, words: int) -> dict[str, int]:
    """Count the first requests as if every reference failed, and guess their tokens from their lengths."""
    requests = [first_request(document, prompt, words) for document in {example.document for example in examples}]
    characters = sum(len(message["content"]) for messages in requests for message in messages)
    return {
        "documents": len(examples),
        "references": sum(bool(example.summary) for example in examples),
        "requests": len(requests),
        "prompt_tokens": characters // _CHARS_PER_TOKEN,
        "completion_tokens": len(requests) * words * 4 // 3,
    }


def _local_teacher(args: Namespace, checker: Callable[[], Checker], words: int) -> Teacher:
    """Return a teacher that writes as `eros summarize --verify` does."""
    name = args.teacher or LOCAL_TEACHER
    prompt = args.prompt or (PROMPT if is_chat_model(name) else None)
    verifier = checker()
    summarizer = Summarizer.from_pretrained(
        name, device=args.device, extractor=verifier.extractor, batch_size=args.batch_size, prompt=prompt
    )

    def teacher(examples: Sequence[Example]) -> list[Summary]:
        request = Request(constraints=constraints_for(len(examples), (), (), (), words), checker=verifier)
        return [summary for _, summary in summarizer.summarize_examples(examples, request)] if examples else []

    return teacher


def _write_rows(
    job: Job, teacher: Teacher, checker: Callable[[], Checker], writes: bool
) -> tuple[Counter[str], list[dict[str, Any]]]:
    """Write each row whose reference or new target passes. Return the counts, and the rows that are set aside."""
    counts = Counter(kept=0, written=0, set_aside=0, unanswered=0)
    failed = []
    for examples in in_batches(job.left, _BATCHES_AT_A_TIME * job.args.batch_size, "Writing targets"):
        given = {at: replace(each, prediction=each.summary) for at, each in enumerate(examples) if each.summary}
        with no_bars():
            checked = zip(given, checker().check_examples(list(given.values())) if given else (), strict=True)
            kept = {at: own for at, own in checked if own.verdict == SUPPORTED or is_unanswered(own.claims or [])}
            new = iter(teacher([example for at, example in enumerate(examples) if at not in kept]))
        for at, example in enumerate(examples):
            summary = kept[at] if at in kept else next(new)
            row = {"document": example.document, "summary": str(summary)}
            if example.summary and at not in kept:
                row["original"] = example.summary
            if summary is None or is_unanswered(summary.claims or []):
                counts["unanswered"] += 1
            elif summary.verdict != SUPPORTED or summary.truncated:
                counts["set_aside"] += 1
                claims = [claim.text for claim in summary.claims or () if claim.verdict != SUPPORTED]
                failed.append({"id": example.id, **row, "failing_claims": claims})
            else:
                counts["kept" if at in kept else "written"] += 1
                if writes:
                    job.write(example, row)
    return counts, failed


def _write_requests(args: Namespace, teacher: ChatTeacher) -> None:
    model = args.teacher.removeprefix(SERVED)
    rows = [
        {"custom_id": name, "method": "POST", "url": "/v1/chat/completions", "body": {"model": model, "messages": chat}}
        for name, chat in teacher.unanswered.items()
    ]
    write_table(args.requests, ["custom_id", "method", "url", "body"], rows)
