"""Whatever Gymnasium allows trains, and whatever it forbids is refused with step and value."""

import fractions
from pathlib import Path

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import dqv
from toys import SMALL, CompiledCounter, CompiledTable, HostCounter, HostTable, Table

INFO_VALUES = [0, 1.5, None, "text", np.zeros(2), np.zeros(3), {"deep": 1}, [1, "a"], object()]
REWARD_TYPES = [float, np.float32, np.array, round, fractions.Fraction]
# Each costs a compile, so there are few. Between them they have every kind of space.
SPACES = [
    spaces.Box(-np.inf, np.inf, (2,)),
    spaces.Box(-np.inf, np.inf, (), np.float64),
    spaces.Dict(
        count=spaces.Box(-(2**62), 2**62, (1,), np.int64),
        code=spaces.MultiDiscrete([[2, 3]], start=[[-1, 5]]),
        rest=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(2), spaces.Text(3)]),
    ),
    spaces.Tuple(
        [
            spaces.Box(0, 255, (5, 5, 1), np.uint8),
            spaces.OneOf([spaces.Discrete(2), spaces.Box(0, 1, (2,))]),
        ]
    ),
]


class Drawn(gymnasium.Env):
    """Samples its space. `spoil` turns the result of one step into a forbidden one."""

    action_space = spaces.Discrete(3, start=-1)

    def __init__(self, space, scale=1, offset=0, reward=1, infos=({},), spoil=None, at=None):
        self.observation_space, self.scale, self.offset = space, scale, offset
        self.reward, self.infos, self.spoil, self.at, self.steps = reward, infos, spoil, at, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        return self.observe(), self.infos[-1]

    def step(self, action):
        assert self.action_space.contains(action)
        self.steps += 1
        ends, info = self.np_random.random(2) < 0.1, self.infos[self.steps % len(self.infos)]
        result = self.observe(), self.reward, *ends, info
        return self.spoil(self.observation_space, result) if self.steps == self.at else result

    def observe(self):
        space, value = self.observation_space, self.observation_space.sample()
        if isinstance(space, spaces.Box):
            value = np.array(self.offset + self.scale * value.astype(float), space.dtype)
        assert space.contains(value)
        return value


def forbidden(space, value, choice):
    """The value with one of its leaves, or its structure, spoiled."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        keys = list(space.keys()) if isinstance(space, spaces.Dict) else range(len(space))
        entries = {key: value[key] for key in keys}
        choice, index = divmod(choice, len(keys) + 1)
        if index == len(keys):
            entries.popitem()
        else:
            entries[keys[index]] = forbidden(space[keys[index]], value[keys[index]], choice)
        return entries if isinstance(space, spaces.Dict) else tuple(entries.values())
    if isinstance(space, spaces.Text):
        options = ["too long", "?", 7]
    elif isinstance(space, spaces.OneOf):
        options = [(2, 0), (0, 2), (0, -1), (1, np.zeros(3)), 0]
    else:
        options = [np.full(space.shape, np.nan), np.zeros((*space.shape, 2)), "1"]
        if space.dtype.kind != "f":
            options.append(np.full(space.shape, 0.5))
        if space.dtype == np.uint8 or not isinstance(space, spaces.Box):
            options += [np.full(space.shape, 300), np.full(space.shape, -2)]
    options.append(None)
    return options[choice % len(options)]


def replacing(index, value):
    return lambda _, result: (*result[:index], value, *result[index + 1 :])


def spoiling_the_observation(choice):
    return lambda space, result: (forbidden(space, result[0], choice), *result[1:])


infos = st.lists(
    st.dictionaries(
        st.sampled_from(["a", "_a", "episode", "final_obs"]), st.sampled_from(INFO_VALUES)
    ),
    min_size=1,
    max_size=3,
)
magnitudes = st.builds(
    lambda sign, power: sign * 10.0**power, st.sampled_from([-1, 1]), st.integers(-20, 20)
)
rewards = st.builds(lambda kind, size: kind(size), st.sampled_from(REWARD_TYPES), magnitudes)
spoilers = st.builds(spoiling_the_observation, st.integers(0, 999)) | st.sampled_from(
    [
        *(replacing(1, reward) for reward in (np.nan, -np.inf, None, "1", np.ones(1), [1, 2])),
        *(replacing(index, flag) for index in (2, 3) for flag in (None, 0.5, [True], {})),
        replacing(4, None),
        lambda _, result: (*result[:3], result[4]),
        lambda _, result: None,
    ]
)


@pytest.mark.parametrize("space", SPACES, ids=lambda space: type(space).__name__)
@settings(max_examples=15)
@given(magnitudes, magnitudes | st.just(0), rewards, infos)
def test_a_valid_environment_always_trains(space, scale, offset, reward, infos):
    def make():
        return Drawn(space, scale, offset, reward, infos)

    agent = dqv.Agent("dqn", make, **SMALL, num_envs=2, train_freq=4).learn(120)
    assert agent.metrics[-1]["updates"] == 20
    assert np.isfinite(agent.q_values(make().reset()[0])).all()
    assert len(agent.evaluate(1).returns) == 1


@pytest.mark.parametrize("space", SPACES, ids=lambda space: type(space).__name__)
@settings(max_examples=100)
@given(spoilers, st.integers(1, 30), infos)
def test_an_invalid_environment_is_always_refused_at_its_step(space, spoil, at, infos):
    agent = dqv.Agent(
        "dqn", lambda: Drawn(space, infos=infos, spoil=spoil, at=at), **SMALL, num_envs=2
    )
    with pytest.raises(dqv.UsageError, match=f"step {2 * at}: "):
        agent.learn(120)


@pytest.mark.parametrize("space", SPACES, ids=lambda space: type(space).__name__)
@given(st.integers(0, 999))
def test_predict_holds_its_input_to_the_same_rules(space, choice):
    agent, value = dqv.Agent("dqn", lambda: Drawn(space), **SMALL), Drawn(space).reset(seed=0)[0]
    assert Drawn.action_space.contains(agent.predict(value)[0])
    wrong = forbidden(space, value, choice)
    is_a_batch = isinstance(space, spaces.Box) and np.ndim(wrong) > len(space.shape)
    if not is_a_batch:
        with pytest.raises(dqv.UsageError):
            agent.predict(wrong)


@pytest.mark.parametrize(
    ("space", "value", "message"),
    [
        (spaces.Discrete(3), 3, r"with 3, which is not in Discrete\(3\)"),
        (spaces.MultiDiscrete([2, 2]), [2, 0], r"with 2, which is not in MultiDiscrete\(\[2 2\]\)"),
        (spaces.Box(0, 255, (1,), np.uint8), [300], r"with 300, which is not in Box\(0, 255"),
        (spaces.Box(0, 255, (1,), np.uint8), [0.25], r"with 0.25, which is not in Box\(0, 255"),
        (spaces.Box(0, 1), [np.nan], "with nan. Give a finite number"),
    ],
)
def test_a_refusal_names_the_value_and_the_space(space, value, message):
    agent = dqv.Agent("dqn", Drawn(space, spoil=replacing(0, value), at=7), **SMALL)
    with pytest.raises(dqv.UsageError, match=message):
        agent.predict(value)
    with pytest.raises(
        dqv.UsageError, match=f"step 7: the environment gave an observation {message}"
    ):
        agent.learn(20)


def test_a_compiled_environment_is_held_to_its_space_in_training_and_in_evaluation():
    agent = dqv.Agent("dqn", CompiledTable(Table([[1], [2]], [[0], [0]])), **SMALL)
    with pytest.raises(
        dqv.UsageError, match=r"step 2 of an evaluation.* 2, which is not in Discrete"
    ):
        agent.evaluate(1)
    with pytest.raises(dqv.UsageError, match=r"step 32: .* with 2, which is not in Discrete\(2\)"):
        agent.learn(100)


def test_a_compiled_environment_gets_its_own_actions():
    class Shifted(CompiledCounter):
        def action_space(self, params):
            return spaces.Discrete(3, start=-1)

        def move(self, key, count, action):
            return count, jnp.float32(action), jnp.bool_(True), jnp.bool_(False)

    settings = {**SMALL, "exploration_final_eps": 1, "learning_rate": 0.01}
    agent = dqv.Agent("dqn", Shifted(), **settings).learn(4_000)
    np.testing.assert_allclose(agent.q_values([1.0]), [-1, 0, 1], atol=0.05)
    assert agent.predict([1.0], deterministic=True)[0] == agent.evaluate(1).mean_return == 1


class OldReset(HostCounter):
    def reset(self):
        return super().reset()[0]


class BareReset(HostCounter):
    def reset(self, **keywords):
        return super().reset()[0]


class OldStep(HostCounter):
    def step(self, action):
        return *super().step(action)[:3], {}


class NoInfo(HostCounter):
    def reset(self, **keywords):
        return super().reset()[0], None


class WrongShape(HostCounter):
    observation_space = spaces.Box(0, 6, (2,))


class ArrayReward(HostCounter):
    def step(self, action):
        return replacing(1, np.ones(1))(None, super().step(action))


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (OldReset, "written for the old Gym"),
        (BareReset, "must return (observation, info)"),
        (OldStep, "must return (observation, reward, terminated, truncated, info)"),
        (NoInfo, "its info was None"),
        (WrongShape, "the shape (1,), which is not in Box"),
        (ArrayReward, "Give single numbers"),
    ],
)
@pytest.mark.parametrize("limit", [None, 9])
def test_the_command_refuses_a_broken_environment_and_leaves_no_run(
    command, monkeypatch, kind, message, limit
):
    spec = gymnasium.envs.registration.EnvSpec("Broken-v0", kind, max_episode_steps=limit)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    code, _, error = command("train --agent dqn --env Broken-v0 --hidden-sizes 4")
    assert (code, message in error, list(Path().iterdir())) == (2, True, [])


class Sentence(spaces.Space):
    pass


@pytest.mark.parametrize(
    ("change", "advice", "wrong_advice"),
    [
        ({"action_space": spaces.Box(0, 3, (1,), np.int32)}, "ActionWrapper", "DiscretizeAction"),
        (
            {"observation_space": spaces.Dict(mission=Sentence(), place=spaces.Discrete(2))},
            "ignore_keys",
            "Pad it",
        ),
    ],
)
def test_the_advice_fits_the_space(change, advice, wrong_advice):
    env = HostTable()
    vars(env).update(change)
    with pytest.raises(dqv.UsageError, match=advice) as raised:
        dqv.Agent("dqn", env)
    assert wrong_advice not in str(raised.value)


def test_an_unknown_id_gets_a_hint_of_its_module():
    with pytest.raises(dqv.UsageError, match="my_module:highway-fast-v0"):
        dqv.Agent("dqn", "highway-fast-v0")
