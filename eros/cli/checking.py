"""The flags of the commands that check claims, to a checker."""

from argparse import Namespace

from eros.extraction.loading import ExtractorLike
from eros.generation.checker import Checker
from eros.matmul import choose_matmul_backend
from eros.process import quiet_libraries


def load_checker(args: Namespace, extractor: ExtractorLike | None) -> Checker:
    quiet_libraries()
    choose_matmul_backend()
    given = {name: getattr(args, name) for name in ("threshold", "languages", "device", "batch_size")}
    options = {name: value for name, value in given.items() if value is not None}
    return Checker(args.checker or None, extractor=extractor, use_kernels=args.use_kernels, **options)
