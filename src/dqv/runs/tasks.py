"""What a run can do: learn to act, by playing or from a log, or learn a fixed policy's values."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from dqv.core.errors import UsageError
from dqv.core.types import Layout, Rule
from dqv.drivers.algorithm import Algorithm, MakeExperience, Start
from dqv.drivers.compiled import CompiledLoop
from dqv.drivers.driver import Driver
from dqv.drivers.host import HostDriver
from dqv.drivers.known_model import KnownModelDriver
from dqv.drivers.loop import LoopDriver
from dqv.drivers.offline import OfflineLoop
from dqv.envs import corridor
from dqv.envs.source import Source
from dqv.experience.known_model import KnownModel
from dqv.experience.replay import make_replay
from dqv.experience.rollouts import Rollouts
from dqv.rules import expected_td
from dqv.settings import Config


class Setup(NamedTuple):
    rule: Rule
    make_experience: MakeExperience
    make_driver: Callable[[Algorithm, Sequence[Start]], Driver]
    is_compiled: bool  # the whole loop, so that seeds can be mapped or take a thread each
    scores_itself: bool = False  # without playing


def setup_for(config: Config, source: Source, rule: Rule) -> Setup:
    setups = {"control": _control, "offline": _offline, "policy-evaluation": _policy_evaluation}
    return setups[config.task](config, source, rule)


def _control(config: Config, source: Source, rule: Rule) -> Setup:
    def make_driver(algorithm: Algorithm, starts: Sequence[Start]) -> Driver:
        if source.compiled:
            return LoopDriver(CompiledLoop(algorithm, source.compiled), starts)
        return HostDriver(algorithm, [source.open(config) for _ in starts], starts)

    make_experience = Rollouts if config.uses_rollouts else make_replay
    return Setup(rule, make_experience, make_driver, is_compiled=source.compiled is not None)


def _offline(config: Config, source: Source, rule: Rule) -> Setup:
    def make_driver(algorithm: Algorithm, starts: Sequence[Start]) -> Driver:
        return LoopDriver(OfflineLoop(algorithm), starts)

    # Seeds on threads would evaluate in the user's environments all at once.
    return Setup(
        rule, make_replay, make_driver, is_compiled=bool(source.compiled) or not source.name
    )


def _policy_evaluation(config: Config, source: Source, rule: Rule) -> Setup:
    if config.env not in corridor.IDS or config.network not in ("single", "dueling"):
        raise UsageError(
            f"policy evaluation needs a single or dueling network on {', '.join(corridor.IDS)}."
        )
    if config.rule not in ("dqn", "ddqn"):
        raise UsageError(
            f"policy evaluation always learns by expected TD, so the rule {config.rule} would do "
            "nothing. Use the agent dqn or dueling."
        )
    return Setup(expected_td, _corridor, KnownModelDriver, is_compiled=True, scores_itself=True)


def _corridor(layout: Layout, config: Config) -> KnownModel:
    solution = corridor.Corridor(layout.num_actions).solution(config.gamma)
    return KnownModel(solution, config.batch_size)
