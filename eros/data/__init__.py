"""Turns files into examples, and examples into batches."""
