"""Logged experience: its files, its checks, and the spaces that it implies."""
