"""The dueling paper's corridor, with its exact action values.

Three corridors are joined: 10 cells up, 50 to the right, and 10 up again. The agent starts one
cell above the near end, which pays little. The far end pays much.
"""

from typing import Any, NamedTuple

import gymnasium
import numpy as np

IDS = {f"dqv/Corridor{count}-v0": count for count in (5, 10, 20)}
START = 1
_CELLS = (
    [(0, y) for y in range(10)] + [(x, 9) for x in range(1, 51)] + [(50, y) for y in range(10, 20)]
)
_MOVES = ((0, 1), (0, -1), (-1, 0), (1, 0))  # up, down, left, right; other actions do nothing
_PRIZES = {0: 0.2, len(_CELLS) - 1: 1.0}
_POLICY_EPSILON = 0.001


class Solution(NamedTuple):
    """The whole problem, a policy in it, and that policy's exact Q, by state and action."""

    successors: Any
    rewards: Any
    ends: Any
    policy: Any
    exact_q: Any
    inner_states: Any  # those in which an episode can be


class Corridor(gymnasium.Env):
    """`successors`, `rewards` and `ends` are its whole model, by state and action."""

    def __init__(self, num_actions: int = 5) -> None:
        self.observation_space = gymnasium.spaces.Discrete(len(_CELLS))
        self.action_space = gymnasium.spaces.Discrete(num_actions)
        states = {cell: state for state, cell in enumerate(_CELLS)}
        moves = [*_MOVES, *[(0, 0)] * (num_actions - len(_MOVES))]
        self.successors = np.array(
            [
                [states.get((x + dx, y + dy), state) for dx, dy in moves]
                for (x, y), state in states.items()
            ]
        )
        self.rewards = np.vectorize(lambda state: _PRIZES.get(state, 0.0))(self.successors)
        self.ends = np.isin(self.successors, list(_PRIZES))
        self.inner_states = np.array([state for state in states.values() if state not in _PRIZES])

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        self._state = START
        return self._state, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict]:
        pair = self._state, action
        self._state = int(self.successors[pair])
        return self._state, float(self.rewards[pair]), bool(self.ends[pair]), False, {}

    def solution(self, gamma: float) -> Solution:
        policy, exact_q = self.policy(gamma), self.exact_q(gamma)
        return Solution(
            self.successors, self.rewards, self.ends, policy, exact_q, self.inner_states
        )

    def policy(self, gamma: float) -> np.ndarray:
        """The probability of each action in each state: epsilon-greedy on the optimal Q."""
        q = np.zeros_like(self.rewards)
        for _ in _CELLS:  # no best path is longer than the corridor
            q = self.rewards + np.where(self.ends, 0, gamma) * q.max(axis=1)[self.successors]
        greedy = np.eye(q.shape[1])[q.argmax(axis=1)]
        return (1 - _POLICY_EPSILON) * greedy + _POLICY_EPSILON / q.shape[1]

    def exact_q(self, gamma: float) -> np.ndarray:
        """That policy's Q, from its Bellman equations."""
        policy, discounts = self.policy(gamma), np.where(self.ends, 0, gamma)
        onward = np.einsum("sa,sat->st", policy * discounts, np.eye(len(_CELLS))[self.successors])
        v = np.linalg.solve(np.eye(len(_CELLS)) - onward, (policy * self.rewards).sum(axis=1))
        return self.rewards + discounts * v[self.successors]


for _name, _count in IDS.items():
    gymnasium.register(
        _name, f"{__name__}:Corridor", max_episode_steps=1_000, kwargs={"num_actions": _count}
    )
