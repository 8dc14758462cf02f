"""Rules on the next action, as transformers' `LogitsProcessor`s over tokens and copies."""
