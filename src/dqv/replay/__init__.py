"""Experience replay: a ring that stores each frame once, and ways to draw from it."""

from dqv.replay.buffer import Replay, ReplayState

__all__ = ["Replay", "ReplayState"]
