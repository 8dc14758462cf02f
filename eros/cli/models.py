"""Builds a summarizer, a checker and an extractor from a command's flags."""

from argparse import Namespace

from transformers import set_seed

from eros.cli.parser import DECODING, GENERATING, LOADING
from eros.generation.checker import Checker
from eros.generation.options import Decoding
from eros.generation.summarizer import Summarizer
from eros.matmul import choose_matmul_backend
from eros.process import quiet_libraries
from eros_extraction.entity import Extractor
from eros_extraction.errors import ErosError
from eros_extraction.loader import ExtractorLike, load_extractor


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


def extractor_of(args: Namespace) -> Extractor:
    return load_extractor(args.extractor, use_kernels=args.use_kernels, device=args.device)


def seed_of(args: Namespace) -> int:
    return 42 if args.seed is None else args.seed


def wants_checker(args: Namespace) -> bool:
    """Tell whether the flags ask for a checker. Raises ErosError for a flag that would have no effect."""
    wanted = args.verify or getattr(args, "cite", False) or args.checker is not None
    if args.candidates is not None and not args.verify:
        raise ErosError("--candidates has no effect without --verify. Add that, or leave it out.")
    if not wanted and (args.threshold is not None or args.languages):
        raise ErosError("--threshold and --languages have no effect without --verify or --checker. Leave them out.")
    return wanted


def model_only_flags(args: Namespace) -> list[str]:
    """Return the given flags that have no effect unless a model writes the summaries."""
    shared = ("device", "batch_size") if wants_checker(args) else ()
    return [name for name in GENERATING if getattr(args, name) is not None and name not in shared]
