"""Implements `eros serve`, an HTTP server for a summarizer and a checker."""
