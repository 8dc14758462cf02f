"""`eros push`"""

from argparse import Namespace

from eros.cli.output import emit
from eros.model import sharing


def push(args: Namespace) -> None:
    emit(sharing.push(args.model, args.name, args.private, args.include_terms, message=None, token=None))
