"""Follows observations and rewards at every step, and now and then revises a model's scaling."""

import dataclasses
from typing import Any, NamedTuple

from dqv.core.types import Array
from dqv.learning.observation_statistics import FeatureStatistics, PixelStatistics
from dqv.learning.reward_statistics import RewardStatistics
from dqv.networks.scaling import FeatureScale, PixelScale, Scaling

_STATISTICS_FOR: dict[type, Any] = {FeatureScale: FeatureStatistics, PixelScale: PixelStatistics}


class Statistics(NamedTuple):
    observation: tuple[Any, ...]  # for each part; None where the scaling has nothing
    reward: RewardStatistics | None

    @classmethod
    def empty(cls, scaling: Scaling) -> Statistics:
        observation = tuple(
            None if scale is None else _STATISTICS_FOR[type(scale)].empty(part)
            for scale, part in zip(scaling.observation, scaling.parts, strict=True)
        )
        return cls(observation, None if scaling.reward is None else RewardStatistics.empty())

    @property
    def follows_anything(self) -> bool:
        return any(statistics is not None for statistics in (*self.observation, self.reward))

    def observed(self, arrays: tuple[Array, ...], rewards: Array, scaling: Scaling) -> Statistics:
        by_part = zip(
            self.observation,
            scaling.with_remainders(arrays),
            scaling.parts,
            scaling.observation,
            strict=True,
        )
        observation = tuple(
            None if statistics is None else statistics.observed(*value, part, scale)
            for statistics, value, part, scale in by_part
        )
        return Statistics(
            observation, None if self.reward is None else self.reward.observed(rewards)
        )

    def revised(self, scaling: Scaling, memory: int, slack: float) -> tuple[Statistics, Scaling]:
        by_part = [
            (None, None) if statistics is None else statistics.revised(scale, slack)
            for statistics, scale in zip(self.observation, scaling.observation, strict=True)
        ]
        observation, scales = zip(*by_part, strict=True)
        reward, reward_scale = None, None
        if self.reward is not None and scaling.reward is not None:
            reward, reward_scale = self.reward.revised(scaling.reward, memory)
        return Statistics(observation, reward), dataclasses.replace(
            scaling, observation=scales, reward=reward_scale
        )
