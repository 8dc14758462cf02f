"""`eros data fetch`"""

from argparse import Namespace

from eros.cli.printing import emit
from eros.data.fetching import BASE_URL, CREDIT, fetch_pd_sum


def fetch(args: Namespace) -> None:
    for path in fetch_pd_sum(args.folder, args.base_url or BASE_URL):
        emit(str(path))
    emit(f"\n{CREDIT}")
