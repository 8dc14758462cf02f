"""Runs `eros data write`, which makes a training table from documents."""

from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from statistics import median
from typing import Any

from eros.cli.inputs import InputFiles, check_outputs
from eros.cli.job import Job, Work
from eros.cli.models import load_checker
from eros.cli.output import emit_figures
from eros.data.chat import check_prompt
from eros.data.examples import Example
from eros.data.tables import write_table
from eros.evaluation.data_table import checked_references
from eros.generation.checker import Checker
from eros.generation.served import SERVED, ServedLoop, first_request
from eros.generation.steering import Constraints
from eros.generation.summarizer import Request, Summarizer
from eros.generation.teachers import ATTEMPTS, LOCAL_TEACHER, PROMPT, Answers, request_id
from eros.limits import at_least
from eros.model.loader import is_chat_model
from eros.process import quiet_libraries
from eros.terminal import in_batches, log, no_bars, some
from eros_extraction.errors import ErosError
from eros_extraction.language import foreign_language
from eros_extraction.words import count_words
from eros_rewards.chat_client import ChatClient
from eros_rewards.claims.scorer import SUPPORTED, is_unanswered

_DEFAULT_WORDS = 25
_CHARS_PER_TOKEN = 4
_BATCHES_AT_A_TIME = 4
_ENDPOINT = "/v1/chat/completions"


def write(args: Namespace) -> None:
    _check_flags(args)
    args.resume |= bool(args.replies)
    inputs = InputFiles([args.file], args, optional=["summary"])
    set_aside = args.output.with_name(f"{args.output.stem}.set_aside.jsonl")
    stored = args.output.with_name(f".{args.output.name}.answers")
    check_outputs([args.output, set_aside, args.requests], [*inputs.names, args.replies])
    if not args.resume and (earlier := [str(path) for path in (stored, set_aside) if path.exists()]):
        raise ErosError(f"an earlier job left {' and '.join(earlier)}. Add --resume, or name another table to write.")
    foreign = [example for example in inputs.examples if foreign_language(example.document, args.languages or ["en"])]
    if 2 * len(foreign) > len(inputs.examples):  # The teacher would be paid for targets that cannot pass.
        advice = "Give a --checker and an --extractor for their language, and name it in --languages."
        raise ErosError(f"the checker cannot verify {len(foreign)} documents, such as {foreign[0].origin}. {advice}")
    prompt = args.prompt or PROMPT
    lengths = [count_words(example.summary) for example in inputs.examples if example.summary]
    words = args.words or round(median(lengths or [_DEFAULT_WORDS]))
    model = (args.teacher or "").removeprefix(SERVED)
    is_chat = args.replies or (args.teacher or "").startswith(SERVED)
    asks_server = is_chat and not (args.requests or args.replies or args.dry_run)
    flags = {"--prompt": prompt, "--words": str(args.words)} | ({"--teacher": model} if model else {})
    quiet_libraries()
    may_change = ["teacher"] if args.requests or args.replies else []  # --replies needs no teacher.
    with Job(args, inputs.examples, {"document", "summary"}, may_change) as job:
        client = ChatClient(model, args.batch_size, "teacher") if asks_server else None
        answers = Answers(stored, flags, client, len(inputs.examples))
        if args.dry_run:
            emit_figures(_estimate(job.left, answers, prompt, words), args.json)
            return
        if args.replies:
            answers.add_batch_output(args.replies, inputs.examples)
        checker = load_checker(args, args.extractor)
        loop = ServedLoop(answers.ask, prompt, words, checker.extractor, checker.scorer, ATTEMPTS)
        counts, failed, lost = _write_rows(job, loop if is_chat else _local_teacher(args, checker, words), checker)
    figures = {"documents": len(inputs.examples), "earlier": len(job.earlier), **counts}
    how = "--requests FILE --resume writes the requests anew" if args.replies else "--resume asks again"
    if args.requests:
        rows = [
            {"custom_id": name, "method": "POST", "url": _ENDPOINT, "body": {"model": model, "messages": messages}}
            for name, messages in answers.unanswered.items()
        ]
        write_table(args.requests, ["custom_id", "method", "url", "body"], rows)
        figures["requests"] = len(rows)
    elif answers.unanswered:
        log.warning(f"{len(answers.unanswered)} requests have no answer, counting second tries. {how}.")
    emit_figures(figures | (answers.tokens if is_chat else {}), args.json)
    if failed or set_aside.exists():
        write_table(set_aside, ["id", "document", "summary", "original", "failing_claims"], failed)
    if failed:
        log.warning(f"the checker does not pass the targets of {len(failed)} documents, which are in {set_aside}.")
    if lost:
        raise ErosError(f"{args.output} lacks {len(lost)} rows that got no answer ({some(lost)}). {how}.")
    if not (args.requests or job.earlier or counts["kept"] or counts["written"]):
        raise ErosError(f"no target passed, so {args.output} was not written. Try another --teacher or --checker.")
    inputs.close()


def _check_flags(args: Namespace) -> None:
    at_least(args, 1, "words", "batch_size")
    check_prompt(args.prompt)
    is_served = (args.teacher or "").startswith(SERVED)
    if args.requests and not is_served:
        raise ErosError("each request of a batch names its model. Give --teacher llm:MODEL.")
    if args.requests and args.requests.suffix != ".jsonl":
        raise ErosError(f"--requests writes JSON Lines. End the name {args.requests} in .jsonl.")
    if args.replies and args.teacher and not is_served:
        raise ErosError(f"--replies has the answers, so {args.teacher} would write nothing. Leave out --teacher.")


def _estimate(examples: Sequence[Example], answers: Answers, prompt: str, words: int) -> dict[str, int]:
    """Count the unanswered first requests as if every reference failed, and guess their tokens from their lengths."""
    documents = {example.document for example in examples if request_id(example.document, 1) not in answers.replies}
    characters = sum(len(first_request(document, prompt, words)[0]["content"]) for document in documents)
    return {
        "documents": len(examples),
        "references": sum(bool(example.summary) for example in examples),
        "requests": len(documents),
        "prompt_tokens": characters // _CHARS_PER_TOKEN,
        "completion_tokens": len(documents) * words * 4 // 3,
    }


def _local_teacher(args: Namespace, checker: Checker, words: int) -> Work:
    """Return a teacher that writes as `eros summarize --verify` does."""
    name = args.teacher or LOCAL_TEACHER
    prompt = args.prompt or (PROMPT if is_chat_model(name) else None)
    summarizer = Summarizer.from_pretrained(
        name, device=args.device, extractor=checker.extractor, batch_size=args.batch_size, prompt=prompt
    )
    return lambda examples: summarizer.summarize_examples(
        examples, Request(constraints=[Constraints(words=words)] * len(examples), checker=checker)
    )


def _write_rows(job: Job, teacher: Work, checker: Checker) -> tuple[Counter[str], list[dict[str, Any]], list[str]]:
    """Write each row whose reference or new target passes.

    Return the counts, the rows that are set aside, and the origins of the unanswered rows that no batch will ask for.
    """
    counts = Counter(kept=0, written=0, set_aside=0, unanswered=0)
    failed = []
    lost = []
    for examples in in_batches(job.left, _BATCHES_AT_A_TIME * job.args.batch_size, "Writing targets"):
        given = [example for example in examples if example.summary]
        with no_bars():
            checked = zip(map(id, given), checked_references(given, checker), strict=True)
            kept = {key: own for key, own in checked if own.verdict == SUPPORTED or is_unanswered(own.claims or [])}
            new = {id(example): summary for example, summary in teacher([e for e in examples if id(e) not in kept])}
        for example in examples:
            is_new = id(example) in new
            summary = (new if is_new else kept)[id(example)]
            row = {"document": example.document, "summary": str(summary)}
            if example.summary and is_new:
                row["original"] = example.summary
            if summary.unanswered or is_unanswered(summary.claims or []):
                counts["unanswered"] += 1
                if not (summary.unanswered and job.args.requests):
                    lost.append(example.origin)
            elif summary.verdict != SUPPORTED or summary.truncated:
                counts["set_aside"] += 1
                claims = [claim.text for claim in summary.claims or () if claim.verdict != SUPPORTED]
                failed.append({"id": example.id, **row, "failing_claims": claims})
            else:
                counts["written" if is_new else "kept"] += 1
                if job.args.replies or not job.args.requests:
                    job.write(example, row)
    return counts, failed, lost
