"""Reading, checking, playing back and recording logs."""

import pickle
import tracemalloc

import jax
import minari
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import dqv
from dqv.envs.spaces import Spaces
from dqv.logs.checking import read_log
from toys import SMALL, CompiledCounter, HostCounter, Shop

COUNTER = Spaces(HostCounter.observation_space, HostCounter.action_space)


def counting(rows=6, **changes):
    """Two episodes of HostCounter: one ends truly, and one is still open."""
    counts = np.resize([1, 2, 3], rows).astype(np.float32)[:, None]
    return {
        "observations": counts,
        "actions": np.resize([0, 0, 1, 0, 0, 0], rows),
        "rewards": np.ones(rows),
        "next_observations": counts + 1,
        "terminations": np.arange(rows) % 6 == 2,
        "truncations": np.zeros(rows, bool),
        **changes,
    }


def with_row(name, row, value, rows=6):
    column = counting(rows)[name].tolist()
    column[row] = value
    return counting(rows, **{name: column})


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (with_row("observations", 2_500, [np.nan], 3_000), "row 2,500 of observations .* nan"),
        (with_row("next_observations", 4, [1, 2]), r"row 4 of next_observations .* shape \(2,\)"),
        (with_row("actions", 3, 2), r"row 3 of actions 2, which is not in Discrete\(2\)"),
        (with_row("actions", 3, 0.5), "row 3 of actions 0.5"),
        (with_row("actions", 1, [0, 1]), r"row 1 of actions \[0, 1\]"),
        (with_row("rewards", 5, np.inf), "row 5 of rewards inf"),
        (with_row("rewards", 5, "1"), "row 5 of rewards '1'. Give a single number"),
        (with_row("terminations", 0, 2), "row 0 of terminations 2"),
        (counting(actions=np.zeros(5)), "5 rows of actions and 6 of rewards, so row 5"),
        (counting(rows=0), "no rows"),
        (counting(rewards=1.0), "a float as rewards"),
        ({"rewards": [1]}, "lacks observations, actions, next_observations"),
        ([1, 2], "a list is not a dataset"),
        ("lost.npz", "cannot read lost.npz"),
        ("no/such-v0", "no local Minari dataset"),
    ],
)
def test_a_bad_log_is_refused_with_the_row(log, message, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    with pytest.raises(dqv.UsageError, match=message):
        read_log(log, COUNTER)


class Trap:
    def __reduce__(self):
        return pytest.fail, ("it was unpickled",)


def test_nothing_is_unpickled(tmp_path):
    np.savez(tmp_path / "log.npz", **counting(observations=np.array([Trap()] * 6)))
    (tmp_path / "pickle.npz").write_bytes(pickle.dumps(Trap()))
    with np.load(tmp_path / "log.npz") as opened:
        for log in tmp_path / "log.npz", opened:
            with pytest.raises(dqv.UsageError, match="observations are Python objects"):
                read_log(log, COUNTER)
    with pytest.raises(dqv.UsageError, match=r"not a whole \.npz file"):
        read_log(tmp_path / "pickle.npz", COUNTER)


@pytest.mark.parametrize(
    "observations",
    [
        {"kind": np.array([2, 0]), "size": np.array([[1.5], [2.5]], np.float32)},
        [{"kind": 2, "size": np.float32([1.5])}, {"kind": 0, "size": np.float32([2.5])}],
        np.array([(2, [1.5]), (0, [2.5])], [("kind", int), ("size", np.float32, (1,))]),
    ],
)
def test_every_form_of_a_dict_gives_the_same_spaces_and_features(observations):
    columns = counting(2, observations=observations, next_observations=observations)
    columns |= {"actions": [[1, -1], [2, 0]], "rewards": [[1], [2]]}
    log = read_log({name.upper(): x for name, x in columns.items()}, None)
    size = spaces.Box(-np.inf, np.inf, (1,))
    assert log.spaces.observation == spaces.Dict(kind=spaces.Discrete(3), size=size)
    assert log.spaces.action == spaces.MultiDiscrete([3, 2], start=[0, -1])
    assert log.actions.tolist() == [[1, 0], [2, 1]]
    (features,) = log.before.encoded(slice(None), log.spaces).parts
    assert features.tolist() == [[0, 0, 1, 1.5], [1, 0, 0, 2.5]]


def test_masks_are_needed_and_must_allow_what_was_done():
    masked = Spaces(HostCounter.observation_space, HostCounter.action_space, masked=True)
    with pytest.raises(dqv.UsageError, match="no action_masks"):
        read_log(counting(), masked)
    only_first = np.tile([1, 0], (6, 1))
    with pytest.raises(dqv.UsageError, match="row 2 of actions an action that its mask forbids"):
        read_log(counting(action_masks=only_first, next_action_masks=only_first), masked)


def test_rows_out_of_order_are_single_steps_and_refused_where_history_counts():
    shuffled = {name: x[[1, 0, 3, 4, 5, 2]] for name, x in counting().items()}
    assert read_log(shuffled, COUNTER).last.tolist() == [1, 1, 0, 0, 1, 1]
    with pytest.raises(dqv.UsageError, match=r"in row 1 of .* in order"):
        dqv.Agent(env=HostCounter, dataset=shuffled, memory="gru")


@given(st.lists(st.sampled_from("....tc"), min_size=1, max_size=60), st.integers(1, 5))
def test_playing_back_gives_every_row_once_with_its_own_two_observations(ends, lanes):
    ends, count = np.array(ends), len(ends)
    before = np.arange(count) + 100 * np.cumsum(np.append(False, ends[:-1] != "."))
    columns = {"observations": before[:, None], "next_observations": before[:, None] + 1}
    columns |= {"rewards": before, "terminations": ends == "t", "truncations": ends == "c"}
    log = read_log(counting(count, **columns), COUNTER)
    seen, shown, slots = [], np.zeros(lanes), np.zeros(lanes)
    for playback in log.played(lanes, 7):
        for time in range(playback.length):
            step = jax.tree.map(lambda x, time=time: x[time], playback.timestep)
            moves, outcome = ~step.idle, step.outcome.parts[0][:, 0]
            seen += zip(step.reward[moves], shown[moves], outcome[moves], strict=True)
            shown = step.observation.parts[0][:, 0]
            assert (shown == outcome)[moves & ~step.last].all()
            slots += moves.astype(int) + (step.last & ~step.terminal)
    assert sorted(seen) == [(x, x, x + 1) for x in before]
    assert lanes * slots.max() <= log.room_needed(lanes)


def test_checking_a_log_takes_less_memory_than_the_log():
    frames = np.zeros((20_000, 100), np.float32)
    log = counting(20_000, observations=frames, next_observations=frames)
    tracemalloc.start()
    read_log(log, None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < frames.nbytes / 2


@pytest.mark.parametrize("env", [HostCounter, CompiledCounter])
def test_a_recording_holds_what_happened(env, tmp_path):
    result = dqv.Agent("dqn", env, **SMALL).evaluate(9, record=tmp_path / "log.npz", eval_eps=1)
    log = dict(np.load(tmp_path / "log.npz"))
    counts = np.concatenate([np.arange(1, length + 1) for length in result.lengths])
    assert set(result.lengths) == {3, 5}
    assert log["observations"][:, 0].tolist() == counts.tolist()
    assert log["next_observations"][:, 0].tolist() == (counts + 1).tolist()
    assert log["terminations"].tolist() == ((counts == 3) & (log["actions"] == 1)).tolist()
    assert log["truncations"].tolist() == (counts == 5).tolist()
    assert read_log(tmp_path / "log.npz", None).spaces.observation == COUNTER.observation


def test_a_recording_has_the_environments_own_actions_and_overwrites_nothing(tmp_path):
    agent = dqv.Agent("dqn", Shop, **SMALL)
    agent.evaluate(2, record=tmp_path / "log.npz", eval_eps=1)
    log = dict(np.load(tmp_path / "log.npz"))
    assert all(map(Shop.action_space.contains, log["actions"]))
    assert log["action_masks"].shape == (20, 7)
    with pytest.raises(dqv.UsageError, match="never overwrites"):
        agent.evaluate(1, record=tmp_path / "log.npz")


@given(st.integers(0, 1_000))
def test_decoding_undoes_encoding(seed):
    space = spaces.Dict(
        time=spaces.Box(1e9, 2e9, (2,), np.float64),
        picture=spaces.Box(0, 255, (5, 5, 3), np.uint8),
        pair=spaces.Tuple([spaces.MultiDiscrete([2, 3], start=[-4, 1]), spaces.MultiBinary(2)]),
        seed=seed,
    )
    ours, samples = Spaces(space, spaces.Discrete(2)), [space.sample(), space.sample()]
    decoded = ours.decoded(ours.encode(ours.read_each(samples)))
    for leaf in ours.leaves:
        np.testing.assert_allclose(decoded[leaf.path], list(map(leaf.pick, samples)), rtol=1e-13)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_minari_dataset_is_read_by_id_and_names_no_code_to_run(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = minari.DataCollector(HostCounter())
    for _ in range(2):
        env.reset(seed=0)
        for action in 0, 0, 1:
            env.step(action)
    dataset = env.create_dataset("counter/twice-v0")
    for log in read_log(dataset, None), read_log("counter/twice-v0", COUNTER):
        assert log.before.values[0][:, 0].tolist() == [1, 2, 3] * 2
        assert log.after.values[0][:, 0].tolist() == [2, 3, 4] * 2
        assert log.terminal.tolist() == [False, False, True] * 2
    metadata = tmp_path / "counter/twice-v0/data/metadata.json"
    metadata.write_text(metadata.read_text().replace('"action_space"', '"other"'))
    with pytest.raises(dqv.UsageError, match="would run the code"):
        read_log("counter/twice-v0", None)
