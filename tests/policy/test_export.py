"""Exported graphs are run in another process, in which JAX cannot be imported."""

import subprocess
import sys

import equinox as eqx
import gymnasium
import jax
import numpy as np
import onnx
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array
from hypothesis import given, settings
from hypothesis import strategies as st

import dqv
from dqv.settings.presets import AGENTS

SERVER = """
import sys
sys.modules["jax"] = sys.modules["dqv"] = None
import numpy, onnxruntime
for line in sys.stdin:
    folder = line.strip()
    session = onnxruntime.InferenceSession(f"{folder}/policy.onnx")
    outputs = session.run(None, dict(numpy.load(f"{folder}/in.npz")))
    numpy.savez(f"{folder}/out.npz", **{x.name: y for x, y in zip(session.get_outputs(), outputs)})
    print(flush=True)
"""

SCREEN = spaces.Box(0, 255, (44, 40, 3), np.uint8)
OBSERVATIONS = {
    "vector": spaces.Box(-3, 3, (3,)),
    "timestamps": spaces.Box(1e9, 1e9 + 5, (2,), np.float64),
    "category": spaces.Discrete(5, start=-2),
    "tuple": spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)]),
    "mixed": spaces.Dict(
        action=spaces.Box(0, 9, (), np.int64),
        inner=spaces.Dict(grid=spaces.Box(0, 5, (6, 6, 2), np.uint8), speed=spaces.Box(0, 1)),
    ),
    "screen": SCREEN,
}
ACTIONS = [
    spaces.Discrete(3, start=5),
    spaces.MultiDiscrete([2, 3], start=[-1, 4]),
    spaces.MultiBinary(8),
]


class Anything(gymnasium.Env):
    def __init__(self, observation_space, action_space, masked=False):
        self.observation_space, self.action_space = observation_space, action_space
        choices = spaces.flatdim(action_space) * (1 + isinstance(action_space, spaces.MultiBinary))
        self.info = {"action_mask": np.ones(choices, bool)} if masked else {}

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), self.info


@pytest.fixture(scope="module")
def serve(tmp_path_factory):
    folder, pipe = tmp_path_factory.mktemp("onnx"), subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", SERVER], stdin=pipe, stdout=pipe) as server:

        def run(agent, inputs):
            agent.export(folder / "policy.onnx")
            onnx.checker.check_model(folder / "policy.onnx", full_check=True)
            np.savez(folder / "in.npz", **inputs)
            server.stdin.write(f"{folder}\n".encode())
            server.stdin.flush()
            assert server.stdout.readline()
            return dict(np.load(folder / "out.npz"))

        yield run


def as_if_trained(agent, rng):
    """Every weight and scale gets a value that matters."""

    def shaken(x):
        return np.float32(x * rng.uniform(0.5, 3, np.shape(x)) + rng.normal(0, 0.02, np.shape(x)))

    def measured(scale):
        if hasattr(scale, "background"):
            return scale._replace(background=scale.background + 90, brightest=np.float32(255))
        centre = 1e9 if agent.observation_space == OBSERVATIONS["timestamps"] else 0.5
        return scale._replace(centre=scale.centre + centre, scale=scale.scale + 0.5)

    model = agent._current.model
    scales = tuple(scale and measured(scale) for scale in model.scaling.observation)
    new = jax.tree.map(shaken, model.network), scales
    model = eqx.tree_at(lambda x: (x.network, x.scaling.observation), model, new)
    agent._take(type(agent._current)(**{**vars(agent._current), "model": model}))


def named(observation, name="observation"):
    if isinstance(observation, tuple):
        return {f"{name}/{i}": x for i, x in enumerate(observation)}
    if isinstance(observation, dict):  # the key "action" is taken by an output
        inner = {f"inner/{key}": x for key, x in observation["inner"].items()}
        return {f"{name}/action": observation["action"], **inner}
    return {name: observation}


def check_agreement(serve, agent, env, batch=3):
    rng, space, stack = np.random.default_rng(0), env.observation_space, agent.config.frame_stack
    as_if_trained(agent, rng)
    samples = [space.sample() for _ in range(batch * stack)]
    observation = concatenate(space, samples, create_empty_array(space, len(samples)))
    if stack > 1:
        observation = jax.tree.map(lambda x: x.reshape(batch, stack, *x.shape[1:]), observation)
    inputs, masks, state = named(observation), None, None
    if env.info:
        inputs["action_mask"] = masks = rng.random((batch, len(env.info["action_mask"]))) < 0.5
    if agent.config.has_memory:
        inputs["state"] = state = agent.predict(observation, action_masks=masks)[1]

    outputs = serve(agent, inputs)
    q = agent.q_values(observation, masks, state=state)
    action, next_state = agent.predict(observation, state, None, True, masks)
    assert np.ptp(q) > 1e-3
    np.testing.assert_allclose(outputs["q_values"], q, atol=1e-4, rtol=0)
    np.testing.assert_array_equal(outputs["action"], action)
    if agent.config.has_memory:
        np.testing.assert_allclose(outputs["next_state"], next_state, atol=1e-4, rtol=0)


@settings(max_examples=16)
@given(
    name=st.sampled_from(list(AGENTS)),
    observations=st.sampled_from(list(OBSERVATIONS.values())),
    actions=st.sampled_from(ACTIONS),
    masked=st.booleans(),
    values=st.sampled_from(["scalar", "categorical", "histogram", "quantile", "implicit"]),
    memory=st.sampled_from(["none", "gru"]),
    frame_stack=st.integers(1, 2),
    batch=st.integers(1, 4),
)
def test_exported_values_are_the_agents(serve, name, observations, actions, masked, batch, **more):
    if actions is ACTIONS[-1] and more["values"] in ("categorical", "histogram"):
        more["values"] = "quantile"  # bins cannot be branched
    env = Anything(observations, actions, masked)
    check_agreement(serve, dqv.Agent(name, env, hidden_sizes=[16], **more), env, batch)


@pytest.mark.parametrize(
    ("observations", "name", "more"),
    [
        ("screen", "dueling-dqv", {"torso": "nature", "branch_after": 1}),
        ("screen", "rainbow", {"torso": "patch", "memory": "gru"}),
        ("screen", "pqn", {"torso": "peaks", "frame_stack": 4, "frame_differences": True}),
        ("screen", "btr", {"torso": "impala", "torso_pool": 2}),
        ("screen", "hard-dqv", {"torso": "minatar", "values": "histogram"}),
        ("timestamps", "dqv", {}),
        ("mixed", "qr-dqn", {"frame_stack": 2}),
    ],
)
def test_every_torso_and_every_kind_of_number_is_exported(serve, observations, name, more):
    env = Anything(OBSERVATIONS[observations], ACTIONS[1], masked=True)
    check_agreement(serve, dqv.Agent(name, env, hidden_sizes=[16], **more), env)


def test_a_mask_in_the_observation_is_honoured_and_text_goes_in_flattened(serve):
    text = spaces.Text(3, charset="abc")
    env = Anything(spaces.Dict(action_mask=spaces.MultiBinary(3), word=text), ACTIONS[0])
    agent, masks = dqv.Agent("dqn", env), np.eye(3, dtype=np.int8)
    words = "a", "cab", "bb"
    flat = np.array([spaces.flatten(text, word) for word in words])
    outputs = serve(agent, {"action_mask": masks, "word": flat})
    assert outputs["action"].tolist() == [5, 6, 7]
    q = agent.q_values({"action_mask": masks, "word": words})
    np.testing.assert_allclose(outputs["q_values"], q, atol=1e-4)


def test_the_command_exports_a_model_and_overwrites_nothing_else(command, tmp_path):
    dqv.Agent("dqn", Anything(OBSERVATIONS["vector"], ACTIONS[0])).save("agent.safetensors")
    assert command("export agent.safetensors --onnx to/policy.onnx")[:2] == (0, "to/policy.onnx\n")
    graph = onnx.load(tmp_path / "to/policy.onnx").graph
    assert [x.name for x in graph.output] == ["action", "q_values"]
    code, _, error = command("export agent.safetensors --onnx agent.safetensors")
    assert (code, "End its name in .onnx" in error) == (2, True)
