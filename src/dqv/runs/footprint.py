"""How much memory a seed takes, so that a run which cannot fit is refused before it starts."""

from typing import NamedTuple

import jax

from dqv.core import device, machine
from dqv.core.errors import UsageError, size_text
from dqv.experience.stretches import draws_per_batch, rows_per_draw
from dqv.networks.impala import Stage
from dqv.networks.layouts import Stream
from dqv.networks.torsos import Torso
from dqv.runs.plan import Plan
from dqv.settings import Config

_SHARE = 0.9  # of what is free, as the sizes below are rough
_FLOAT_BYTES = 4
_COPIES_OF_WEIGHTS = 7  # online, target, two moments, gradient, update, and one on the host
_COPIES_OF_FEATURES = 6  # a layer's values on the way forward and back
_STAGE_COST = 6
_GRU_COST = 4
_PAIRS_PER_FEATURE = 3  # as they are not kept for the way back
_WINDOW_BYTES = 32  # for each step of a sampled window
_WORKER_BYTES = 40 * 2**20


class Needs(NamedTuple):
    """Bytes, for one seed."""

    replay: int
    weights: int
    batch: int

    @property
    def total(self) -> int:
        return self.replay + self.weights + self.batch


def needs(plan: Plan) -> Needs:
    config, model = plan.config, plan.outline()
    layers = jax.tree.leaves(model.network, is_leaf=lambda x: isinstance(x, Torso | Stream))
    features = sum(sum(x.widths) for x in layers if isinstance(x, Torso))
    features += sum(_stream_features(x) for x in layers if isinstance(x, Stream))
    # An Impala stage works at four times its output's size before it pools, and has five layers.
    stages = jax.tree.leaves(model.network, is_leaf=lambda x: isinstance(x, Stage))
    if any(isinstance(x, Stage) for x in stages):
        features *= _STAGE_COST
    if config.learns_distributions:  # the loss sets each atom against each of the target's
        features += (
            config.n_atoms if config.has_bins else config.n_quantiles
        ) ** 2 // _PAIRS_PER_FEATURE
    rows = draws_per_batch(config) * rows_per_draw(config)
    if config.has_memory:
        features += _GRU_COST * config.memory_size * len(model.network.grus)
        longest_target = config.rollout_length if config.uses_rollouts else config.n_steps
        rows += draws_per_batch(config) * (config.burn_in + longest_target)
    row_bytes = _COPIES_OF_FEATURES * _FLOAT_BYTES * features
    return Needs(
        replay=plan.algorithm.experience.nbytes
        + config.uses_rollouts * _WINDOW_BYTES * config.n_epochs * config.train_freq,
        weights=_COPIES_OF_WEIGHTS * _FLOAT_BYTES * model.weight_count,
        batch=rows * (row_bytes + _WINDOW_BYTES * config.n_steps)
        + config.num_envs * row_bytes // _COPIES_OF_FEATURES,
    )


def _stream_features(stream: Stream) -> int:
    features = len(stream.hidden.bias) + len(stream.output.bias)
    if stream.embedding is None:
        return features
    return stream.embedding.count * (len(stream.embedding.bias) + features)


def seeds_that_fit(plan: Plan) -> int:
    """How many the memory holds at once. None at all is an error."""
    _check_environments_fit(plan)
    config, need = plan.config, needs(plan)
    room = int(device.free_memory() * _SHARE)
    if need.total <= room:
        return room // need.total
    for_replay = room - need.weights - need.batch
    if for_replay > 0 and config.uses_rollouts:
        raise UsageError(
            f"a rollout of {config.train_freq:,} steps needs {size_text(need.replay)}, and "
            f"{size_text(for_replay)} are free for it. Lower train_freq."
        )
    if for_replay > 0:
        fitting = int(float(f"{0.95 * config.buffer_size * for_replay / need.replay:.2g}"))
        raise UsageError(
            f"a replay of {config.buffer_size:,} transitions needs {size_text(need.replay)}, "
            f"and {size_text(for_replay)} are free for it. A buffer_size of {fitting} would fit."
        )
    raise UsageError(
        f"training needs about {size_text(need.weights)} for its weights and "
        f"{size_text(need.batch)} for a batch of {config.batch_size:,}, and {size_text(room)} of "
        "memory are free. "
        f"Lower {'hidden_sizes' if need.weights > need.batch else _batch_settings(config)}."
    )


def _batch_settings(config: Config) -> str:
    if config.values == "scalar":
        return "batch_size or hidden_sizes"
    return f"batch_size, hidden_sizes or {'n_atoms' if config.has_bins else 'n_quantiles'}"


def _check_environments_fit(plan: Plan) -> None:
    config, each = plan.config, plan.source.bytes_per_env
    if config.async_envs and not (each or plan.source.compiled):
        each = _WORKER_BYTES
    if each and config.num_envs * each > (room := machine.free_memory() * _SHARE):
        raise UsageError(
            f"{config.num_envs:,} of these environments need {size_text(config.num_envs * each)}, "
            f"and {size_text(room)} of memory are free. Lower num_envs."
        )
