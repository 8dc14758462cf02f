"""Stage two, by preferences."""
