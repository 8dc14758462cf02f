"""Reproduce the tables of docs/results.md, by running eros's own commands."""
