"""New settings for an agent that has learned already: which it can take, and what follows."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

from dqv.core.errors import UsageError
from dqv.settings.combinations import check_combination
from dqv.settings.origin import Change, Settings
from dqv.settings.parsing import checked
from dqv.settings.presets import TASKS
from dqv.settings.resolve import check_names, replaced_schedules
from dqv.settings.schema import LENGTH, Config

# The weights have their shape or their meaning by these.
_OF_THE_MODEL = (
    *("agent", "preset", "network", "torso", "torso_width", "torso_pool", "hidden_sizes"),
    *("layer_norm", "conv_layer_norm", "aggregation", "branch_after", "branch_actions", "noisy"),
    *("noisy_sigma", "rescale_gradient", "precision", "values", "n_atoms", "v_min", "v_max"),
    *("n_quantiles", "frame_stack", "normalize_observations", "normalize_rewards", "replay"),
    *("pretrained", "memory", "memory_size", "ignore_keys", "grid_codes", "frame_differences"),
)
# The replay and the optimiser's state have theirs by these.
_OF_THE_CHECKPOINT = (
    *("seed", "env_kwargs", "num_envs", "optimizer", "buffer_size", "learning_starts"),
    *("watkins_cut", "priority_alpha", "clip_rewards", "terminal_on_life_loss"),
    *("weight_averaging", "task", "dataset"),
)
_OF_A_ROLLOUT = "train_freq", "burn_in"
_PRETRAINED_EPSILON = 0.05
_PRETRAINED_WARM_UP = 1_000  # steps
_HALVINGS = 120  # times the steps in which epsilon halves, after which little exploring is left
_PRETRAINED_N_STEPS = 3  # once values are nearly right, longer sums mostly add noise


def for_resuming(settings: Settings, given: Mapping[str, Any], step: int) -> Settings:
    """For going on from a checkpoint at `step`."""
    config, given = settings.config, checked(given)
    of_the_checkpoint = (*_OF_THE_CHECKPOINT, *(_OF_A_ROLLOUT if config.uses_rollouts else ()))
    remedy = "To change it, start a new run from this one's model, with --from or dqv.Agent.load."
    _refuse(settings, given, of_the_checkpoint, "its checkpoint", remedy)
    if given.keys() & {"learning_rate", "value_learning_rate"}:
        # Far down the old schedule, a small part of the rate that was asked for would be left.
        given = {"learning_rate_decay_steps": 0, **given}
    return _changed(settings, given, step)


def for_loading(settings: Settings, given: Mapping[str, Any]) -> Settings:
    """For a model alone. If it learns on, it counts its steps afresh."""
    if not given:
        return settings
    origin = dataclasses.replace(settings.origin, changes=())
    return _changed(Settings(settings.config, origin), checked(given), step=0)


def for_other_data(settings: Settings) -> dict[str, Any]:
    """What a model keeps where its log or its task changes. The rest follows from the new ones."""
    values = settings.config.to_dict()
    kept = {*settings.origin.chosen(values), *_OF_THE_MODEL, "rule"}
    kept -= {*LENGTH, *TASKS[settings.config.task], "task", "dataset", "buffer_size"}
    return {name: value for name, value in values.items() if name in kept}


def as_pretrained(
    settings: Settings, earlier: Config, step: int, given: Collection[str]
) -> Settings:
    """It starts from what it knew at `step`, and not from random play."""
    config = settings.config
    epsilon = max(_PRETRAINED_EPSILON, config.exploration_final_eps)
    values: dict[str, Any] = {
        "exploration_initial_eps": min(config.exploration_initial_eps, epsilon),
        "exploration_repeat": 1,  # a held action would ruin a whole episode
        "extra_updates_until": 0,  # on so few steps, they would undo what it knows
    }
    is_fast_vector = (config.preset, settings.origin.family) == ("fast", "vector")
    chosen = settings.origin.chosen(config.to_dict())
    if is_fast_vector and "n_steps" not in chosen:
        values["n_steps"] = min(config.n_steps, _PRETRAINED_N_STEPS)
    if config.extra_updates_until and "learning_starts" not in chosen:
        values["learning_starts"] = max(config.learning_starts, _PRETRAINED_WARM_UP)
    if config.task == "control" and (earlier.task == "offline" or earlier.conservative_steps):
        # What the log lacked is still unknown, so the penalty fades while experience comes in.
        left = _conservatism_at(earlier, step)
        exploring = config.exploration_steps or _HALVINGS * config.exploration_halving_steps
        steps = max(exploring, config.learning_starts, 1)
        values |= {"conservatism": left, "conservative_steps": steps if left else 0}
    values = {name: value for name, value in values.items() if name not in given}
    origin = dataclasses.replace(settings.origin, derived={**settings.origin.derived, **values})
    return Settings(dataclasses.replace(config, pretrained=True, **values), origin)


def _conservatism_at(config: Config, step: int) -> float:
    if not config.conservative_steps:
        return config.conservatism
    faded = max(step - config.learning_starts, 0) / config.conservative_steps
    return config.conservatism * max(1 - faded, 0)


def _changed(settings: Settings, given: dict[str, Any], step: int) -> Settings:
    check_names(given)
    _refuse(settings, given, _OF_THE_MODEL, "its weights", "To change it, train a new agent.")
    old, origin = settings.config.to_dict(), settings.origin
    given = given | replaced_schedules(given)
    if "learning_rate" in given and "value_learning_rate" not in {*origin.chosen(old), *given}:
        follows = {"value_learning_rate": given["learning_rate"]}
        given = given | follows
        origin = dataclasses.replace(origin, derived={**origin.derived, **follows})
    changes = [
        Change(step, name, old[name], new)
        for name, new in given.items()
        if new != old[name] and name not in LENGTH
    ]
    config = dataclasses.replace(settings.config, **given)
    check_combination(config)
    return Settings(config, dataclasses.replace(origin, changes=(*origin.changes, *changes)))


def _refuse(
    settings: Settings, given: Mapping[str, Any], fixed: Collection[str], holder: str, remedy: str
) -> None:
    for name, new in given.items():
        if name in fixed and new != (old := getattr(settings.config, name)):
            raise UsageError(
                f"this agent's {name} cannot change from {old!r} to {new!r}, as {holder} would "
                f"not fit. {remedy}"
            )
