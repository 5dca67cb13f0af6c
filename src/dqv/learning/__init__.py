"""From sequences of experience to better weights."""
