"""Settings that are each fine, and cannot work together."""

from dqv.core.errors import UsageError
from dqv.settings.schema import Config

_FEWEST_HISTOGRAM_BINS = 11


def check_combination(config: Config) -> None:
    if config.uses_rollouts:
        _check_rollouts(config)
    if config.task == "offline" and not config.dataset:
        raise UsageError("offline learning needs a log. Give one as dataset.")
    if config.task == "policy-evaluation" and config.dataset:
        raise UsageError("policy evaluation draws its steps from tables. Leave dataset out.")
    if config.grid_codes and ":" in config.torso:
        raise UsageError("a torso of your own gets its grids as they are. Set grid_codes to 0.")
    if config.fixes_range and config.v_min >= config.v_max:
        raise UsageError(
            f"v_min ({config.v_min:g}) must be below v_max ({config.v_max:g}). Or set both to 0, "
            "and the range follows the task."
        )
    if config.values == "histogram" and config.n_atoms < _FEWEST_HISTOGRAM_BINS:
        raise UsageError(
            f"a histogram blurs each target over several bins, so {config.n_atoms} cannot hold it. "
            f"Use at least {_FEWEST_HISTOGRAM_BINS} as n_atoms, or values categorical."
        )
    if config.branch_actions and config.has_bins:
        raise UsageError(
            "with branch_actions an action's value is a sum over its dimensions, and "
            f"{config.values} values cannot be added. Use values quantile or implicit, or set "
            "branch_actions to false."
        )
    if config.has_memory and config.task == "policy-evaluation":
        raise UsageError(
            "policy evaluation draws single steps from tables, so there is nothing to remember. "
            "Set memory to none."
        )
    if config.has_memory and config.network == "branched" and config.branch_after:
        raise UsageError(
            "the memory comes after the torso, so a V that branches off earlier would have none. "
            "Set branch_after to 0."
        )
    if config.torso_pool and config.torso != "impala":
        raise UsageError(
            f"torso_pool is for the impala torso, not {config.torso}. Set it to 0, or use that one."
        )


def _check_rollouts(config: Config) -> None:
    if config.dataset:
        raise UsageError(
            f"a log is learned from through a replay, and {config.agent} has none here. Use an "
            "agent such as dqv, or replay uniform."
        )
    if config.task == "policy-evaluation":
        raise UsageError(
            "policy evaluation draws its steps from tables, so it has no rollouts. "
            "Use the agent dqn or dueling."
        )
    if config.n_steps > 1:
        raise UsageError(
            f"without a replay, targets are λ-returns, so n_steps cannot be {config.n_steps}. "
            "Set it to 1 and use td_lambda, or use replay uniform."
        )
    if config.extra_updates_until:
        raise UsageError(
            "without a replay, a round's updates are n_epochs passes over its rollout. Set "
            "extra_updates_until to 0, or use replay uniform."
        )
    if config.train_freq < (least := max(config.batch_size, config.num_envs)):
        raise UsageError(
            f"without a replay, a round learns from the last train_freq ({config.train_freq:,}) "
            f"steps, which must fill a batch and hold a step of every environment. Raise "
            f"train_freq to at least {least:,}, or leave it out."
        )
