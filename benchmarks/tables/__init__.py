"""The tables of docs/results.md: each row trained, scored and compared with the row that it builds on."""
