"""Runs `eros serve`."""

import os
from argparse import Namespace
from functools import cache

from eros.cli.models import load_checker, load_summarizer, wants_checker
from eros.limits import between
from eros.terminal import log
from eros_extraction.errors import as_eros_error


def serve(args: Namespace) -> None:
    with as_eros_error("the server needs FastAPI and uvicorn", "Run `pip install fastapi uvicorn`.", ImportError):
        import uvicorn

        from eros.server.app import create_app
    between(args, 0, 65535, "port")
    summarizer, decoding = load_summarizer(args, args.extractor)
    checker = cache(lambda: load_checker(args, summarizer.extractor))
    defaults = vars(decoding) | {"faithful": args.faithful, "verify": args.verify, "candidates": args.candidates}
    summarizer([], **vars(decoding))  # A bad flag is refused now, and not at each request.
    if wants_checker(args):
        checker()
    log.setLevel("ERROR")  # Warnings quote from documents.
    api_key = os.environ.get("EROS_API_KEY") if args.api_key is None else args.api_key
    app = create_app(args.model, summarizer, checker, defaults, api_key)
    uvicorn.run(app, host=args.host, port=args.port, access_log=False)
