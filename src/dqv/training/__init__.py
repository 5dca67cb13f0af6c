"""Training: one step that joins rule, network and replay, and two drivers that repeat it."""
