"""Turns documents in common formats into plain text."""
