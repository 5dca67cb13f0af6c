"""The loop for experience that is there already. It only learns."""

from dqv.core.types import Array
from dqv.drivers.algorithm import State
from dqv.drivers.loop import Carry, Loop


class OfflineLoop(Loop):
    def begin(self, state: State, step: Array) -> Carry:
        return Carry(state)

    def one_step(self, carry: Carry, step: Array) -> Carry:
        return Carry(self.algorithm.learn(carry.state, step))
