"""Every setting, with its meaning and its limits. One name serves keyword, TOML key and flag."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

MAX_STEPS = 1_000_000_000  # counters are 32-bit, and a cut episode takes an extra replay slot
MAX_SEED = 2**32 - 1
DISTRIBUTIONS = "categorical", "quantile", "implicit"


def _setting(
    default: Any,
    meaning: str,
    low: float = 0,
    high: float = MAX_STEPS,
    *,
    above: bool = False,
    choices: tuple[str, ...] = (),
) -> Any:
    limits = {"meaning": meaning, "low": low, "high": high, "above": above, "choices": choices}
    return dataclasses.field(default_factory=lambda: default, metadata=limits)


@dataclass(frozen=True)
class Config:
    """The resolved settings of one seed. Periods and sizes count steps over all environments."""

    agent: str = _setting("dqv", "a named rule, network, values and replay; usually auto")
    env: str = _setting("", "an environment id, or module:id")
    env_kwargs: dict[str, Any] = dataclasses.field(
        default_factory=dict,
        hash=False,
        metadata={"meaning": "keyword arguments for the environment, as key=value"},
    )
    dataset: str = _setting("", "a log to learn from: an .npz file or a Minari id")
    preset: str = _setting("fast", "a named set of settings")
    task: str = _setting(
        "control",
        "learn to act, learn that from the dataset alone, or value the corridor's fixed policy",
        choices=("control", "offline", "policy-evaluation"),
    )
    seed: int = _setting(0, "the seed of all randomness", high=MAX_SEED)
    pretrained: bool = _setting(False, "set by --from: the warm-up does not play at random")
    total_timesteps: int = _setting(200_000, "steps to train for", 1)
    max_seconds: float = _setting(0.0, "stop and save a seed after this long; 0 is never")

    rule: str = _setting("dqv", "the TD rule, or module:function for your own")
    network: str = _setting(
        "separate",
        "how Q and V share weights",
        choices=("single", "separate", "shared", "branched", "dueling"),
    )
    torso: str = _setting(
        "auto", "the first layers: auto, mlp, minatar, small-peaks, nature, patch, peaks or impala"
    )
    torso_width: int = _setting(1, "multiplies the channels of its convolutions", 1, 64)
    torso_pool: int = _setting(0, "max-pool impala's last features to this side; 0 is not", high=64)
    hidden_sizes: tuple[int, ...] = _setting((64, 64), "widths of the hidden layers", 1, 16_384)
    layer_norm: bool = _setting(False, "normalise each hidden layer")
    conv_layer_norm: bool = _setting(False, "normalise the channels of each convolution")
    branch_actions: bool = _setting(
        False, "value each dimension of an action apart; by default, above 128 combinations"
    )
    aggregation: str = _setting(
        "mean", "how a dueling network joins V and A", choices=("naive", "max", "mean")
    )
    branch_after: int = _setting(0, "the block that feeds V in a branched network; 0 is the last")
    rescale_gradient: bool = _setting(False, "scale a dueling torso's gradient by 1/sqrt(2)")
    precision: str = _setting(
        "float32",
        "arithmetic of the hidden layers",
        choices=("float32", "tensorfloat32", "bfloat16"),
    )

    memory: str = _setting(
        "none", "what the network remembers of its episode", choices=("none", "gru")
    )
    memory_size: int = _setting(64, "the units of that memory", 1, 16_384)
    sequence_length: int = _setting(32, "consecutive steps that it learns from at once", 1, 4_096)
    burn_in: int = _setting(8, "earlier steps that warm it up", high=4_096)

    values: str = _setting(
        "scalar",
        "how a value is represented",
        choices=("scalar", "categorical", "histogram", "quantile", "implicit"),
    )
    n_atoms: int = _setting(51, "the bins of categorical and histogram values", 2, 1_024)
    v_min: float = _setting(
        0.0, "the lowest bin; if v_max is 0 too, both follow the task", -MAX_STEPS
    )
    v_max: float = _setting(0.0, "the highest bin", -MAX_STEPS)
    n_quantiles: int = _setting(32, "the levels of quantile and implicit values", 1, 1_024)
    quantile_kappa: float = _setting(0.01, "the error below which their loss is squared")

    gamma: float = _setting(0.99, "the discount", high=1)
    n_steps: int = _setting(1, "rewards summed in a target", 1, 1_000)
    watkins_cut: bool = _setting(False, "end that sum before an action that was not greedy")
    recheck_greedy: bool = _setting(False, "judge that anew whenever an action is learned from")
    loss: str = _setting("huber", "the loss on a scalar TD error", choices=("huber", "squared"))
    conservatism: float = _setting(0.0, "the weight of a penalty on the Q of actions not taken")
    conservative_steps: int = _setting(0, "steps over which that weight falls to 0; 0 is never")
    optimizer: str = _setting(
        "adam", "rmsprop is centred", choices=("adam", "radam", "rmsprop", "sgd")
    )
    optimizer_eps: float = _setting(1e-8, "the optimiser's epsilon", above=True)
    learning_rate: float = _setting(1e-3, "the step size for Q", above=True)
    value_learning_rate: float = _setting(
        1e-3, "the step size for weights that only V uses; by default Q's", above=True
    )
    learning_rate_decay_steps: int = _setting(0, "steps over which both rates fall; 0 is never")
    learning_rate_final_fraction: float = _setting(0.1, "what is left of them then", high=1)
    learning_rate_halving_steps: int = _setting(
        0, "steps in which both rates halve, to go on falling as 1/sqrt(steps); 0 is never"
    )
    weight_averaging: float = _setting(
        0.0, "deliver the mean weights of about this last share of the steps", high=1
    )
    max_grad_norm: float = _setting(0.0, "clip the gradient to this norm; 0 is never")
    batch_size: int = _setting(32, "transitions in an update", 1, 65_536)
    train_freq: int = _setting(4, "steps between rounds of updates, and in a rollout", 1)
    gradient_steps: int = _setting(1, "updates in a round, with a replay", 1, 1_000_000)
    extra_updates_until: int = _setting(
        0, "twice the updates before this step, 4 times before 1/4 of it, 8 times before 1/16"
    )
    learning_starts: int = _setting(1_000, "random steps before the first update")
    target_update_interval: int = _setting(1_000, "steps between updates of the target network", 1)
    tau: float = _setting(1.0, "how far such an update moves it", high=1, above=True)

    replay: str = _setting(
        "uniform",
        "how transitions are drawn; none learns from rollouts",
        choices=("uniform", "proportional", "rank", "none"),
    )
    buffer_size: int = _setting(100_000, "transitions kept", 1)
    priority_alpha: float = _setting(0.6, "the exponent on priorities", high=2)
    priority_beta: float = _setting(0.4, "the first exponent on importance weights", high=1)
    priority_beta_steps: int = _setting(200_000, "steps over which that exponent reaches 1")
    n_epochs: int = _setting(2, "passes over each rollout", 1, 1_000)
    td_lambda: float = _setting(0.65, "the lambda of a rollout's returns", high=1)

    noisy: bool = _setting(False, "explore by noise in the last two layers")
    noisy_sigma: float = _setting(0.5, "the first size of that noise", high=100, above=True)
    exploration_initial_eps: float = _setting(1.0, "epsilon when learning starts", high=1)
    exploration_final_eps: float = _setting(0.01, "the lowest epsilon", high=1)
    exploration_steps: int = _setting(20_000, "steps over which epsilon falls")
    exploration_halving_steps: int = _setting(
        0, "keep epsilon above a curve that halves in these steps, or more while rewards are rare"
    )
    exploration_repeat: int = _setting(1, "the most steps that a random action is held", 1, 65_536)

    num_envs: int = _setting(1, "environments stepped side by side", 1, 65_536)
    async_envs: bool = _setting(False, "run each Gymnasium environment in its own process")
    acting_lag: int = _setting(
        0, "outside JAX: steps that are played while the ones before are learned", high=65_536
    )
    ignore_keys: tuple[str, ...] = _setting((), "entries of a Dict observation to leave out")
    grid_codes: int = _setting(
        0, "how many category codes in a small grid get an input each", high=256
    )
    frame_stack: int = _setting(1, "observations that the network sees at once", 1, 128)
    frame_differences: bool = _setting(
        False, "a built-in torso sees stacked images as the newest, and the changes between them"
    )
    normalize_observations: bool = _setting(False, "centre and scale inputs by running statistics")
    normalize_rewards: bool = _setting(False, "learn values in units of the typical reward")
    clip_rewards: bool = _setting(False, "clip rewards to [-1, 1] for learning; scores stay whole")
    terminal_on_life_loss: bool = _setting(False, "Atari: losing a life ends the bootstrap")
    noop_max: int = _setting(30, "Atari: the most no-ops before an episode", high=1_000)

    eval_env: str = _setting("", "where to evaluate, if not on fresh copies of env")
    eval_interval: int = _setting(0, "steps between evaluations; 0 is never")
    eval_episodes: int = _setting(10, "episodes in an evaluation during training", 1, 1_000_000)
    final_eval_episodes: int = _setting(30, "fresh episodes at the end; 0 is none", 0, 1_000_000)
    eval_eps: float = _setting(0.0, "epsilon in evaluation", high=1)
    eval_max_steps: int = _setting(10_000, "cut an evaluation episode after this many steps", 1)

    log_interval: int = _setting(2_000, "steps between rows of metrics", 1)
    checkpoint_interval: int = _setting(0, "also checkpoint every this many steps; 0 is never")
    checkpoint_seconds: float = _setting(840.0, "time between checkpoints; 0 is never")
    mapped_seeds: int = _setting(0, "seeds in one compiled call; 0 suits the device")
    tensorboard: bool = _setting(False, "also log to TensorBoard, in the seed's folder")
    wandb_project: str = _setting("", "also log to this Weights & Biases project")

    @property
    def checkpoints(self) -> bool:
        return bool(self.checkpoint_interval or self.checkpoint_seconds)

    @property
    def learns_distributions(self) -> bool:
        return self.values in DISTRIBUTIONS

    @property
    def has_memory(self) -> bool:
        return self.memory != "none"

    @property
    def has_bins(self) -> bool:
        return self.values in ("categorical", "histogram")

    @property
    def fixes_range(self) -> bool:
        return self.has_bins and bool(self.v_min or self.v_max)

    @property
    def uses_rollouts(self) -> bool:
        return self.replay == "none"

    @property
    def rollout_length(self) -> int:
        """Steps of each environment."""
        return math.ceil(self.train_freq / self.num_envs)

    @property
    def block_length(self) -> int:
        """Steps of each environment that are played with the same weights, outside JAX."""
        return max(math.ceil(self.acting_lag / self.num_envs), 1)

    @property
    def extra_lag(self) -> int:
        """The most steps that acting's weights are older than they would be without blocks."""
        return 2 * (self.block_length - 1) * self.num_envs

    @property
    def updates_per_round(self) -> int:
        if self.uses_rollouts:
            return self.n_epochs * math.ceil(self.rollout_length * self.num_envs / self.batch_size)
        return self.gradient_steps

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def for_compiler(self) -> Config:
        """Without the settings that no compiled code reads, so that runs share that code."""
        blank = Config()
        return dataclasses.replace(self, **{name: getattr(blank, name) for name in _UNCOMPILED})


SETTINGS = {field.name: field for field in dataclasses.fields(Config)}

# These change neither what is learned nor how it scores.
INCIDENTAL = (
    *("log_interval", "checkpoint_interval", "checkpoint_seconds"),
    *("async_envs", "mapped_seeds", "tensorboard", "wandb_project"),
)
EVALUATION = "eval_interval", "eval_episodes", "final_eval_episodes", "eval_eps", "eval_max_steps"
# Schedules that suit a run of any length. One ends where the user sets one of these in its place.
OPEN_ENDED = {
    "extra_updates_until": {"train_freq", "gradient_steps"},
    "learning_rate_halving_steps": {"learning_rate_decay_steps"},
    "exploration_halving_steps": {"exploration_steps"},
}
LENGTH = "total_timesteps", "max_seconds"

_UNCOMPILED = (
    *("agent", "preset", "seed", "env", "env_kwargs", "eval_env", "dataset", "ignore_keys"),
    *("learning_rate", "value_learning_rate"),
    *(*INCIDENTAL, *EVALUATION, *LENGTH),
)
