"""Thin loops over a policy, a source of experience and a learner."""
