"""The flags of the commands that generate, to a summarizer and its decoding options."""

from argparse import Namespace

from transformers import set_seed

from eros.cli.parser import DECODING, LOADING
from eros.inference.options import Decoding
from eros.inference.summarizer import Summarizer
from eros.limits import between
from eros.process import quieten_libraries


def load_summarizer(args: Namespace, extractor: str | None) -> tuple[Summarizer, Decoding]:
    decoding = Decoding(**{name: getattr(args, name) for name in (*DECODING, "do_sample")})
    between(args, 0, 2**32 - 1, "seed")
    quieten_libraries()
    given = {name: getattr(args, name) for name in LOADING if getattr(args, name) is not None}
    summarizer = Summarizer.from_pretrained(args.model, extractor=extractor, **given)
    set_seed(42 if args.seed is None else args.seed)
    return summarizer, decoding
