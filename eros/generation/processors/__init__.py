"""Holds the rules on the next action, as transformers' `LogitsProcessor`s over tokens and copies."""
