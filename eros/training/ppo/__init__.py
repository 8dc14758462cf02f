"""Stage two: PPO over tokens and copies."""
