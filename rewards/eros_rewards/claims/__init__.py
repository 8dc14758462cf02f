"""Splits a summary into claims, finds their evidence, and asks a model whether it supports them."""
