"""Implements the `eros` command."""
