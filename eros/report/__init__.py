"""Builds pages that show summaries beside their sources, and runs beside each other."""
