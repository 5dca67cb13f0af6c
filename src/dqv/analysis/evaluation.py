"""Scores, and estimated values beside the discounted returns that really followed."""

import contextlib
import dataclasses
import math
import operator
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from dqv.analysis.host_play import Player
from dqv.analysis.rollouts import COMPILED_WIDTH, LEVELS, Trace, trace_compiled
from dqv.analysis.wording import described
from dqv.core.errors import ContractError, UsageError
from dqv.core.randomness import Purpose, host_seed
from dqv.drivers.algorithm import clipped
from dqv.envs.source import HostEnv, Source
from dqv.logs.recording import Recording
from dqv.networks import Model
from dqv.rules import CAVEATS
from dqv.settings import Config, Settings
from dqv.settings.parsing import checked
from dqv.settings.resolve import with_time_limit

_NEGLIGIBLE = 0.01  # the most weight that rewards beyond a cut may have in a measured return
_VALUE_SAMPLES = 100
_CHANGEABLE = "seed", "eval_eps", "eval_max_steps", "noop_max"


@dataclass(frozen=True, repr=False)
class Evaluation:
    """Whole episodes with unclipped scores.

    The three means are over the same states: those far enough from any cut for their return to be
    known. If there are none, the estimates cover all states and `discounted_return` is None.
    """

    seed: int
    mean_return: float
    returns: list[float]
    lengths: list[int]
    capped: int  # episodes that had not ended at `max_steps`, and were cut there
    max_steps: int
    mean_max_q: float
    mean_v: float | None
    discounted_return: float | None  # of rewards as the learner sees them
    measured_share: float  # of the visited states
    value_samples: list[tuple[float, float]]  # V and max Q
    caveat: str | None = None  # why max Q need not equal the discounted return
    # Of a learned distribution: levels, each with how often the return fell below its quantile
    calibration: list[tuple[float, float]] | None = None

    def __repr__(self) -> str:
        return f"<Evaluation: {described(vars(self))}>"

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def metrics(self) -> dict[str, float]:
        names = (
            "mean_return",
            "mean_max_q",
            "mean_v",
            "discounted_return",
            "measured_share",
            "capped",
        )
        row = {f"eval/{name}": getattr(self, name) for name in names}
        row |= {f"eval/below_quantile_{level}": share for level, share in self.calibration or ()}
        return {tag: value for tag, value in row.items() if value is not None}


def evaluation_config(
    settings: Settings, source: Source, episodes: Any, given: dict[str, Any]
) -> Config:
    changes = checked({**given, "eval_episodes": episodes})
    if others := changes.keys() - {"eval_episodes", *_CHANGEABLE}:
        raise UsageError(
            f"{others.pop()} is fixed once an agent is made. An evaluation can change only "
            f"{', '.join(_CHANGEABLE)}."
        )
    return dataclasses.replace(with_time_limit(settings, source.time_limit).config, **changes)


def evaluate(
    source: Source, model: Model, config: Config, recording: Recording | None = None
) -> Evaluation:
    (outcome,) = evaluate_seeds(
        source, [model], [config], config.eval_episodes, recording=recording
    )
    if isinstance(outcome, ContractError):
        raise outcome
    return outcome


def evaluate_seeds(
    source: Source,
    models: Sequence[Model],
    configs: Sequence[Config],
    episodes: int,
    purpose: Purpose = Purpose.FINAL_EVALUATION,
    stop: threading.Event | None = None,
    recording: Recording | None = None,
    opened: HostEnv | None = None,
) -> list[Evaluation | ContractError]:
    """For each model its evaluation, or what its environment did wrong.

    The configs may differ in the seed alone. Host environments can take minutes, so `stop`
    abandons them, and gives an empty list. Those that are `opened` already stay open.
    """
    layout, ledgers = source.spaces.layout, [_Ledger(config, recording) for config in configs]
    keeps_steps = recording is not None
    errors: dict[_Ledger, ContractError] = {}
    if source.compiled:
        for wave in _waves(episodes, COMPILED_WIDTH):
            traces = trace_compiled(
                source.compiled, layout, models, configs, purpose, wave, keeps_steps
            )
            for ledger, trace in zip(ledgers, traces, strict=True):
                if isinstance(trace, ContractError):
                    errors[ledger] = trace
                else:
                    ledger.add(trace, len(wave))
    else:
        env = opened or source.open_for_evaluation(configs[0], episodes)
        with contextlib.nullcontext() if opened else contextlib.closing(env):
            for ledger, model, config in zip(ledgers, models, configs, strict=True):
                try:
                    player = Player(env, layout, model, config)
                    for wave in _waves(episodes, env.num_envs):
                        trace = player.trace(purpose, wave, stop, keeps_steps)
                        if trace is None:
                            return []
                        ledger.add(trace, len(wave))
                except ContractError as error:
                    errors[ledger] = error
    has_v = models[0].network.has_v
    return [errors.get(ledger) or ledger.summary(has_v) for ledger in ledgers]


def rehearse(source: Source, config: Config) -> None:
    """Refuse now what would otherwise fail at the first evaluation, much later."""
    if not source.may_fail_to_open:
        return
    with contextlib.closing(source.open_for_evaluation(config, 1)) as env:
        try:
            env.reset(host_seed(config.seed, Purpose.TRAINING_EVALUATION))
        except UsageError:
            raise
        except Exception as error:
            raise UsageError(
                f"evaluation needs a second {source.name}, and resetting one failed "
                f"({type(error).__name__}: {error}). Pass an eval_env that can run beside it, or "
                "set eval_interval and final_eval_episodes to 0."
            ) from error


def _waves(episodes: int, width: int) -> list[range]:
    return [range(first, min(first + width, episodes)) for first in range(0, episodes, width)]


class _Sums(NamedTuple):
    states: Any
    max_q: Any
    v: Any
    discounted_return: Any
    out_of_range: Any


class _Ledger:
    """Sums by time step over the episodes so far."""

    def __init__(self, config: Config, recording: Recording | None = None) -> None:
        self.config, self._recording = config, recording
        self.returns: list[float] = []
        self.lengths: list[int] = []
        self.samples: list[tuple[float, float]] = []
        self.capped, self.earliest_cut = 0, math.inf
        self.sums = np.zeros((len(_Sums._fields), 0))
        self.below_quantiles = np.zeros((len(LEVELS), 0))

    def add(self, trace: Trace, episodes: int) -> None:
        for episode in range(episodes):
            ends = np.flatnonzero(trace.last[:, episode])
            length = int(ends[0]) + 1 if len(ends) else len(trace.last)
            self._add_episode(jax.tree.map(operator.itemgetter(np.s_[:length, episode]), trace))

    def _add_episode(self, episode: Trace) -> None:
        if self._recording and episode.steps:
            self._recording.add(episode.steps, episode.reward, bool(episode.terminal[-1]))
        length = len(episode.reward)
        self.returns.append(float(episode.reward.sum(dtype=float)))
        self.lengths.append(length)
        if not episode.last[-1]:
            self.capped += 1
        if not episode.terminal[-1]:
            self.earliest_cut = min(self.earliest_cut, length)

        rewards = clipped(episode.reward, self.config)
        # Beyond a cut, rewards are taken to go on at their mean. Zero would bias every return.
        gamma, discounted = self.config.gamma, []
        ahead = float(rewards.mean(dtype=float)) / (1 - gamma) if gamma < 1 else 0.0
        for reward, ends in zip(
            rewards[::-1].tolist(), episode.terminal[::-1].tolist(), strict=True
        ):
            ahead = reward + (0.0 if ends else gamma * ahead)
            discounted.append(ahead)
        true = np.array(discounted[::-1])
        is_out_of_range = ~np.isclose(true, true.clip(self.config.v_min, self.config.v_max))
        sums = _Sums(np.ones(length), episode.max_q, episode.v, true, is_out_of_range)
        self.sums = _added(self.sums, np.array(sums))
        if episode.quantiles is not None:
            self.below_quantiles = _added(self.below_quantiles, true < episode.quantiles.T)

        if len(self.samples) < _VALUE_SAMPLES:
            times = np.random.default_rng(len(self.returns)).integers(length, size=10)
            self.samples += zip(
                episode.v[times].tolist(), episode.max_q[times].tolist(), strict=True
            )

    def summary(self, has_v: bool) -> Evaluation:
        # The same times count in every episode. Keeping later ones from the episodes that happened
        # to end would pick states by their outcome, and make fair estimates look wrong.
        times = np.arange(self.sums.shape[1])
        known = np.ones(len(times), bool)
        if self.earliest_cut < math.inf:
            left = np.maximum(self.earliest_cut - times, 0)
            known = self.config.gamma**left <= _NEGLIGIBLE
        measured, overall = (
            _Sums(*x.sum(axis=1).tolist()) for x in (self.sums[:, known], self.sums)
        )
        totals = measured if measured.states else overall
        calibration = None
        if self.config.learns_distributions and measured.states:
            shares = self.below_quantiles[:, known].sum(axis=1) / measured.states
            calibration = list(zip(LEVELS, shares.tolist(), strict=True))
        return Evaluation(
            seed=self.config.seed,
            mean_return=float(np.mean(self.returns)),
            returns=self.returns,
            lengths=self.lengths,
            capped=self.capped,
            max_steps=self.config.eval_max_steps,
            mean_max_q=totals.max_q / totals.states,
            mean_v=totals.v / totals.states if has_v else None,
            discounted_return=totals.discounted_return / totals.states if measured.states else None,
            measured_share=measured.states / overall.states,
            value_samples=self.samples if has_v else [],
            caveat=self._caveat(totals.out_of_range / totals.states),
            calibration=calibration,
        )

    def _caveat(self, out_of_range: float) -> str | None:
        config = self.config
        reasons = [CAVEATS[config.rule]] if config.rule in CAVEATS else []
        if config.conservatism and not config.conservative_steps:
            reasons.append("the conservative penalty shifts Q, which is not the policy's value")
        if config.fixes_range and out_of_range:
            reasons.append(
                f"{100 * out_of_range:.3g}% of the returns lie outside the fixed range of values, "
                f"{config.v_min:g} to {config.v_max:g}"
            )
        return "; ".join(reasons) or None


def _added(sums: np.ndarray, episode: np.ndarray) -> np.ndarray:
    """Both have time as their last axis, and either may be the longer."""
    length = episode.shape[1]
    if length > sums.shape[1]:
        sums = np.pad(sums, [(0, 0), (0, length - sums.shape[1])])
    sums[:, :length] += episode
    return sums
