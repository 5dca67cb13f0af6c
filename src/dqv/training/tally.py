"""What a run counts as it goes: episodes, losses, and the first number that went wrong."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dqv.training.learner import Report
from dqv.types import Array, Flaw, HostOrDevice, TimeStep

_DIVERGED = 1e7  # times the largest reward: no horizon is long enough to earn this


class Tally(NamedTuple):
    open_episodes: HostOrDevice  # (environments, 2): return and length so far
    episode_sums: HostOrDevice  # since the last row of metrics: count, returns, lengths
    update_sums: HostOrDevice  # likewise: count, Q's loss, V's loss, mean Q
    episodes: HostOrDevice
    updates: HostOrDevice
    refreshes: HostOrDevice
    largest_reward: HostOrDevice
    flaw: Flaw  # a compiled environment's first
    flawed_at: HostOrDevice
    diverged_at: HostOrDevice  # 0 while all is well

    @classmethod
    def empty(cls, num_envs: int) -> "Tally":
        counters = jnp.zeros(3, jnp.uint32)
        sums = [jnp.zeros(shape, jnp.float32) for shape in ((num_envs, 2), 3, 4)]
        never = jnp.int32(0)
        return cls(*sums, *counters, jnp.float32(0), Flaw(never, jnp.float32(0)), never, never)

    @property
    def is_flawed(self) -> HostOrDevice:
        return self.flaw.place != 0

    def restarted(self) -> "Tally":
        """With new episodes, which leave a flaw behind."""
        no_flaw = jax.tree.map(jnp.zeros_like, self.flaw)
        return self._replace(open_episodes=jnp.zeros_like(self.open_episodes), flaw=no_flaw)

    def after_flaw(self, flaw: Flaw, step: Array) -> "Tally":
        lane = jnp.argmax(flaw.place != 0)
        first = jax.tree.map(
            lambda old, new: jnp.where(self.is_flawed, old, new[lane]), self.flaw, flaw
        )
        return self._replace(flaw=first, flawed_at=jnp.where(self.is_flawed, self.flawed_at, step))

    def after_step(self, timestep: TimeStep) -> "Tally":
        gained = jnp.stack([timestep.reward, jnp.ones_like(timestep.reward)], axis=1)
        totals = jnp.where(timestep.idle[:, None], 0, self.open_episodes + gained)
        last = timestep.last[:, None]
        finished = jnp.where(last, jnp.pad(totals, [(0, 0), (1, 0)], constant_values=1), 0)
        return self._replace(
            open_episodes=jnp.where(last, 0, totals),
            episode_sums=self.episode_sums + finished.sum(axis=0),
            episodes=self.episodes + timestep.last.sum(dtype=jnp.uint32),
            largest_reward=jnp.maximum(self.largest_reward, jnp.abs(timestep.reward).max()),
        )

    def after_update(self, report: Report, step: Array) -> "Tally":
        seen = jnp.stack([1.0, report.td_loss, report.value_loss, report.q_mean])
        bounded = jnp.abs(report.q_mean) < _DIVERGED * jnp.maximum(self.largest_reward, 1)
        diverges = ~(jnp.isfinite(seen).all() & bounded) & (self.diverged_at == 0)
        return self._replace(
            update_sums=self.update_sums + seen,
            updates=self.updates + 1,
            diverged_at=jnp.where(diverges, step, self.diverged_at),
        )

    def cleared(self) -> "Tally":
        """Ready for the next row of metrics."""

        def zeros(like: HostOrDevice) -> Array:
            return jax.device_put(np.zeros(like.shape, like.dtype))

        return self._replace(
            episode_sums=zeros(self.episode_sums), update_sums=zeros(self.update_sums)
        )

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
