"""What a run counts as it goes: episodes, losses, and the first number that went wrong."""

import enum
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dqv.training.learner import Report
from dqv.types import Array, HostOrDevice, Observation, TimeStep

_DIVERGED = 1e7  # times the typical reward: no horizon is long enough to earn this


class Fault(enum.IntEnum):
    NONE = 0
    OBSERVATION = 1
    REWARD = 2
    LOSS = 3


CAUSES = {
    Fault.OBSERVATION: "the environment gave an observation with NaN or infinity",
    Fault.REWARD: "the environment gave a reward that is NaN or infinite",
    Fault.LOSS: "the loss diverged; try a lower learning_rate",
}


class Tally(NamedTuple):
    open_episodes: HostOrDevice  # (environments, 2): return and length so far
    episode_sums: HostOrDevice  # since the last row of metrics: count, returns, lengths
    update_sums: HostOrDevice  # likewise: count, Q's loss, V's loss, mean Q
    episodes: HostOrDevice
    updates: HostOrDevice
    refreshes: HostOrDevice
    fault: HostOrDevice  # a Fault, and its step

    @classmethod
    def empty(cls, num_envs: int) -> "Tally":
        counters = jnp.zeros(3, jnp.uint32)
        sums = jnp.zeros((num_envs, 2)), jnp.zeros(3), jnp.zeros(4)
        return cls(*sums, *counters, jnp.zeros(2, jnp.int32))

    def after_step(self, timestep: TimeStep, step: Array) -> "Tally":
        gained = jnp.stack([timestep.reward, jnp.ones_like(timestep.reward)], axis=1)
        totals = jnp.where(timestep.idle[:, None], 0, self.open_episodes + gained)
        last = timestep.last[:, None]
        finished = jnp.where(last, jnp.pad(totals, [(0, 0), (1, 0)], constant_values=1), 0)
        sound = _finite(timestep.observation) & (_finite(timestep.outcome) | timestep.terminal)
        fault = jnp.where(jnp.isfinite(timestep.reward).all(), Fault.NONE, Fault.REWARD)
        return self._replace(
            open_episodes=jnp.where(last, 0, totals),
            episode_sums=self.episode_sums + finished.sum(axis=0),
            episodes=self.episodes + timestep.last.sum(dtype=jnp.uint32),
            fault=self._first(jnp.where(sound.all(), fault, Fault.OBSERVATION), step),
        )

    def after_update(self, report: Report, reward_size: Array, step: Array) -> "Tally":
        seen = jnp.stack([1.0, report.td_loss, report.value_loss, report.q_mean])
        bounded = jnp.abs(report.q_mean) < _DIVERGED * jnp.maximum(reward_size, 1)
        sound = jnp.isfinite(seen).all() & bounded
        return self._replace(
            update_sums=self.update_sums + seen,
            updates=self.updates + 1,
            fault=self._first(jnp.where(sound, Fault.NONE, Fault.LOSS), step),
        )

    def cleared(self) -> "Tally":
        """Ready for the next row of metrics."""
        zeros = [jax.device_put(np.zeros(x.shape, x.dtype)) for x in self[1:3]]
        return self._replace(episode_sums=zeros[0], update_sums=zeros[1])

    def metrics(self, learns_v: bool) -> dict[str, float]:
        """Means since the last row, under CleanRL's tags. Call it on a copy on the host."""
        row = {"episodes": int(self.episodes), "updates": int(self.updates)}
        episode_tags = ["charts/episodic_return", "charts/episodic_length"]
        update_tags = ["losses/td_loss", "losses/value_loss", "losses/q_values"]
        for tags, sums in (episode_tags, self.episode_sums), (update_tags, self.update_sums):
            if sums[0]:
                row |= zip(tags, (sums[1:].astype(float) / sums[0]).tolist(), strict=True)
        if not learns_v:
            row.pop("losses/value_loss", None)
        return dict(row)

    def _first(self, fault: Array, step: Array) -> Array:
        return jnp.where(self.fault[0] == Fault.NONE, jnp.stack([fault, step]), self.fault)


def _finite(observation: Observation) -> Array:
    floats = [x for x in observation.parts if jnp.issubdtype(x.dtype, jnp.floating)]
    by_part = [jnp.isfinite(x).reshape(len(x), -1).all(axis=1) for x in floats]
    return jnp.stack(by_part).all(axis=0) if floats else jnp.bool_(True)
