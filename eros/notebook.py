"""Makes a `Summary` show as its report in a notebook. `eros` hands out these classes from here, to have that done."""

from eros.generation.checker import Checker
from eros.generation.summarizer import Summarizer
from eros.generation.summary import Summary
from eros.report.summaries import Report

__all__ = ["Checker", "Summarizer", "Summary"]

Summary._render = lambda summary: Report(summary)._repr_html_()
