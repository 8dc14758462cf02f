"""Scores summaries, and compares systems."""
