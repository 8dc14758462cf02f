"""Documents as people have them, to plain text."""
