"""Environments. Each source has one adapter, and its quirks stop there."""
