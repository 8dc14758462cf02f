"""`eros data fetch`"""

from argparse import Namespace

from eros.cli.output import emit
from eros.data import defacto, downloads


def fetch(args: Namespace) -> None:
    source, get = (defacto, defacto.fetch_defacto) if args.name == "defacto" else (downloads, downloads.fetch_pd_sum)
    for path in get(args.folder, args.base_url or source.BASE_URL):
        emit(str(path))
    emit(f"\n{source.CREDIT}")
