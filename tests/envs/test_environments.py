import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from hypothesis import given
from hypothesis import strategies as st

import dqv
from dqv.envs import minatar
from dqv.envs.registry import CLASSIC, find_source
from dqv.envs.space_json import from_json, to_json
from dqv.envs.spaces import Spaces
from toys import SMALL, HostCounter, agent_weights

small = st.integers(1, 3)
flat_spaces = st.one_of(
    st.builds(spaces.Discrete, small, start=st.integers(-2, 2)),
    st.builds(lambda a, b: spaces.MultiDiscrete([[a, b]], start=[[-1, 2]]), small, small),
    st.builds(spaces.MultiBinary, small | st.lists(small, min_size=2, max_size=2)),
    st.builds(
        lambda shape, dtype: spaces.Box(0, 9, tuple(shape), dtype),
        st.lists(small, max_size=3),
        st.sampled_from([np.float32, np.float64, np.uint8, np.int64]),
    ),
    st.builds(spaces.Text, small),
    st.just(spaces.Box(-np.inf, np.array([1, np.inf], np.float32))),
    st.just(spaces.OneOf([spaces.Discrete(2), spaces.Box(0, 1, (2,))])),
)
any_space = st.recursive(
    flat_spaces,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)
        | st.lists(inner, min_size=1, max_size=3).map(
            lambda x: spaces.Dict(list(zip("zab", x, strict=False)))
        )
    ),
    max_leaves=5,
)


@given(any_space)
def test_encoding_equals_gymnasiums_flatten_and_survives_json(space):
    batched = batch_space(space, 3)
    batched.seed(0)
    batch = batched.sample()
    loaded = from_json(to_json(space))
    expected = [spaces.flatten(loaded, x) for x in gymnasium.vector.utils.iterate(batched, batch)]
    for version in space, loaded:
        encoder = Spaces(version, spaces.Discrete(2))
        part = encoder.encode(encoder.read(batch, (3,))).parts[0]
        np.testing.assert_allclose(part.reshape(3, -1), np.array(expected, float), rtol=1e-6)


def test_the_encoding_does_not_depend_on_orders_or_dtypes_that_may_vary():
    pairs = [("a", spaces.Box(0, 9)), ("b", spaces.Text(1, charset="xy"))]
    one = spaces.Dict([*pairs, ("c", spaces.MultiDiscrete([2], np.int32))])
    other = spaces.Dict(
        [("c", spaces.MultiDiscrete([2])), ("b", spaces.Text(1, charset="yx")), pairs[0]]
    )
    first, second = (Spaces(space, spaces.Discrete(2)) for space in (one, other))
    first.check_matches(second, "other")
    for version in first, second:
        values = version.read({"a": [[7]], "b": ("y",), "c": np.array([[0]])}, (1,))
        (part,) = version.encode(values).parts
        assert part.tolist() == [[7, 1, 1, 0]]


@pytest.mark.parametrize(
    ("shape", "dtype", "axes"),
    [
        ((84, 84), np.uint8, (0, 1)),
        ((210, 160, 3), np.uint8, (0, 1)),
        ((4, 84, 84), np.uint8, (1, 2)),
        ((3, 60, 80), np.float32, (1, 2)),
        ((4, 64, 64, 3), np.uint8, (1, 2)),
        ((7, 7, 20), np.uint8, (0, 1)),
        ((128,), np.uint8, None),
        ((30, 6), np.float32, None),
        ((3, 3, 2), np.uint8, None),
    ],
)
def test_images_are_recognised(shape, dtype, axes):
    layout = Spaces(spaces.Box(0, 1, shape, dtype), spaces.Discrete(2)).layout
    assert layout.parts[0].image_axes == axes


class Mixed(gymnasium.Env):
    """Pays for action 6 when the picture's brightness and the switch agree, else for 5."""

    action_space = spaces.Discrete(2, start=5)
    observation_space = spaces.Dict(
        picture=spaces.Box(0, 255, (6, 6, 3), np.uint8),
        rest=spaces.Tuple([spaces.Discrete(2, start=-1), spaces.Box(-1e3, 1e3), spaces.Text(2)]),
    )

    @staticmethod
    def observe(bright, switch, noise=0.0):
        picture = np.full((6, 6, 3), 200 * bright, np.uint8)
        return {"picture": picture, "rest": (switch - 1, np.float32([noise]), "ab")}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits = self.np_random.integers(2, size=2)
        return self.observe(*self.bits, self.np_random.uniform(-1e3, 1e3)), {}

    def step(self, action):
        assert action in (5, 6)
        return (
            self.observe(0, 0),
            float(action - 5 == (self.bits[0] == self.bits[1])),
            True,
            False,
            {},
        )


def test_a_nested_space_with_an_image_and_shifted_actions_is_learned(tmp_path):
    settings = {**SMALL, "hidden_sizes": (32,), "train_freq": 4, "learning_rate": 3e-3}
    dqv.Agent("dqn", Mixed, **settings).learn(4_000).save(tmp_path / "model")
    agent = dqv.Agent.load(tmp_path / "model")
    cases = [(0, 0), (0, 1), (1, 0), (1, 1)]
    assert [agent.predict(Mixed.observe(*c), deterministic=True)[0] for c in cases] == [6, 5, 5, 6]
    assert agent.q_values(batch_space(Mixed.observation_space, 3).sample()).shape == (3, 2)


@pytest.mark.parametrize(
    ("observation", "action", "message"),
    [
        (spaces.Sequence(spaces.Discrete(2)), spaces.Discrete(2), "no fixed size"),
        (spaces.Discrete(2), spaces.Box(0, 1), "continuous"),
        (spaces.Discrete(2), spaces.Tuple([spaces.Discrete(2)]), "needs Discrete"),
    ],
)
def test_spaces_that_cannot_work_are_refused(observation, action, message):
    with pytest.raises(dqv.UsageError, match=message):
        Spaces(observation, action)


@pytest.mark.parametrize("name", CLASSIC)
def test_compiled_classic_control_follows_gymnasium(name):
    source, original = find_source(name, {}), gymnasium.make(name)
    assert source.time_limit == original.spec.max_episode_steps
    keys, step = jax.random.split(jax.random.key(0), 1), jax.jit(source.compiled.step)
    state, _ = source.compiled.reset(keys)
    fields = [field for field in vars(state) if field != "time"]
    original.reset(seed=0)
    for action in np.random.default_rng(0).integers(original.action_space.n, size=100):
        original.unwrapped.state = np.array([getattr(state, field)[0] for field in fields], float)
        expected, reward, terminated, _, _ = original.step(action)
        state, timestep = step(state, jnp.array([action]), keys)
        np.testing.assert_allclose(timestep.outcome.parts[0][0], expected, atol=1e-4)
        assert (timestep.reward[0], timestep.terminal[0]) == (reward, terminated)
        if terminated:
            original.reset()


def test_minatar_games_have_their_minimal_actions_and_channels():
    layouts = [find_source(name, {}).spaces.layout for name in minatar.GAMES]
    shapes = [(layout.num_actions, layout.parts[0].shape[-1]) for layout in layouts]
    assert shapes == [(5, 4), (3, 4), (3, 7), (6, 10), (4, 6)]


def test_minatar_keeps_the_last_observation_of_an_episode():
    env = find_source("MinAtar/Breakout-v1", {}).compiled
    keys, step = jax.random.split(jax.random.key(0), 1), jax.jit(env.step)
    state, _ = env.reset(keys)
    away = (
        1 if state._ball_x[0] == 0 else 2
    )  # the ball starts in row 3, and falls across the screen
    for _ in range(6):
        state, timestep = step(state, jnp.array([away]), keys)
    ball_rows = [
        np.argwhere(x.parts[0][0, :, :, 1])[0, 0] for x in (timestep.outcome, timestep.observation)
    ]
    assert timestep.terminal[0]
    assert ball_rows == [9, 3]


def test_worker_processes_are_no_forks_of_this_one_and_change_nothing():
    here, there = (
        dqv.Agent("dqn", "toys:Counter-v0", **SMALL, num_envs=2, async_envs=flag).learn(200)
        for flag in (False, True)
    )
    workers = [remote.process for remote in there._session.driver.env.envs]
    assert {type(worker).__name__ for worker in workers} <= {"SpawnProcess", "ForkServerProcess"}
    np.testing.assert_array_equal(agent_weights(here), agent_weights(there))
    there.close()
    assert not any(worker.is_alive() for worker in workers)


def test_an_instance_is_used_as_it_is():
    env = HostCounter()
    agent = dqv.Agent("dqn", env, **SMALL).learn(100)
    agent.evaluate(3)
    assert env.steps == 100
    with pytest.raises(dqv.UsageError, match="pass an id or a function"):
        dqv.Agent("dqn", env, num_envs=2)


def test_a_function_that_gives_one_object_again_and_again_is_refused():
    env = HostCounter()
    with pytest.raises(dqv.UsageError, match="same environment every time"):
        dqv.Agent("dqn", lambda: gymnasium.wrappers.TimeLimit(env, 5))


@pytest.mark.parametrize("value", [(3, 3), [(3, 3)], {0: 1.0}, None, [[None]], np.zeros(2)])
def test_arguments_that_a_saved_run_would_change_are_refused(value):
    with pytest.raises(dqv.UsageError, match="pass a function"):
        dqv.Agent("dqn", HostCounter, env_kwargs={"poison": value})


def test_an_environment_given_for_evaluation_is_not_copied():
    second = HostCounter()
    settings = {**SMALL, "eval_interval": 100, "eval_episodes": 2}
    agent = dqv.Agent("dqn", HostCounter(), eval_env=second, **settings).learn(100)
    assert second.steps == 2 * agent.metrics[0]["eval/mean_return"]


def test_any_gymnax_environment_is_compiled():
    import gymnax

    env, params = gymnax.make("Catch-bsuite")
    for given_as in "gymnax:Catch-bsuite", env, (env, params):
        source = find_source(given_as, {})
        assert source.compiled
        assert source.spaces.layout.num_actions == 3
    assert dqv.Agent("dqn", env, **SMALL).learn(400).metrics[-1]["charts/episodic_length"] == 9
