"""Runs: planning them, training their seeds, and what they leave on disk."""
