"""Learning from a log: alone, beside an environment, and first one and then the other."""

import numpy as np
import pytest

import dqv
from toys import HostTable, Table, agent_weights

# From 0, action 0 leads on for nothing, and action 1 ends with 1. From 1, they end with 4 and 2.
FORK = Table([[1, -1], [-1, -1]], [[0, 1], [4, 2]])
EXACT_Q = [[2, 1], [4, 2]]
QUICK = {"hidden_sizes": (16,), "gamma": 0.5, "eval_interval": 0, "final_eval_episodes": 0}


def fork_log(episodes=((0, 0), (0, 1), (1,)), times=100):
    rows = [
        (state, action, FORK.rewards[state][action], FORK.successors[state][action])
        for episode in episodes * times
        for state, action in enumerate(episode)
    ]
    states, actions, rewards, successors = np.array(rows).T
    return {
        "observations": states,
        "actions": actions,
        "rewards": rewards,
        "next_observations": successors.clip(0),
        "terminations": successors < 0,
        "truncations": np.zeros(len(rows)),
    }


def fork():
    return HostTable(FORK)


def test_without_the_penalty_a_log_alone_gives_the_exact_values():
    agent = dqv.Agent("ddqn", dataset=fork_log(), conservatism=0, **QUICK).learn_offline(3_000)
    np.testing.assert_allclose(agent.q_values([0, 1]), EXACT_Q, atol=0.05)
    with pytest.raises(dqv.UsageError, match="no environment to learn in"):
        agent.learn()


def test_the_penalty_keeps_an_agent_from_actions_that_the_log_lacks():
    log = fork_log([(0, 1)])
    log["rewards"] = log["rewards"] - 10  # so an untouched Q, near 0, looks the best
    for more, actions in ({"conservatism": 0}, [1, 0]), ({}, [0, 1]):
        agent = dqv.Agent("dqv", fork, dataset=log, **QUICK, **more).learn_offline(3_000)
        is_the_logs = agent.predict([0, 1], deterministic=True)[0].tolist() == [0, 1]
        assert is_the_logs == (actions == [0, 1])
    assert "conservative" in agent.evaluate(1).caveat


def test_online_learning_goes_on_from_the_offline_phase(tmp_path):
    agent = dqv.Agent("dqv", fork, dataset=fork_log(), out=tmp_path, **QUICK).learn_offline(3_000)
    offline = agent_weights(agent)
    agent.learn(800)  # all of it before the first update
    np.testing.assert_allclose(agent_weights(agent), offline, atol=1e-5)
    assert agent.metrics[-1]["charts/episodic_return"] > 3.7  # random play gets 2
    assert (agent.num_timesteps, agent.config.task) == (800, "control")
    assert dqv.Agent.load(tmp_path / "offline").num_timesteps == 3_008
    with pytest.raises(dqv.UsageError, match="learned online already"):
        agent.learn_offline()


def test_a_log_fills_the_replay_and_the_run_resumes_without_it(tmp_path):
    never_explores = {"exploration_steps": 0, "exploration_final_eps": 0, "learning_starts": 0}
    agent = dqv.Agent("ddqn", fork, dataset=fork_log(), out=tmp_path, **never_explores, **QUICK)
    ring = agent.learn(16)._session.driver.state.experience.ring
    assert (ring.count - ring.oldest).sum() == 500 + 16
    resumed = dqv.Agent.resume(tmp_path, fork).learn(16_000)
    np.testing.assert_allclose(resumed.q_values([0, 1]), EXACT_Q, atol=0.1)


def test_the_command_learns_offline_resumes_exactly_and_goes_online(command, tmp_path):
    np.savez("Log.npz", **fork_log())
    train = "train --dataset Log.npz --agent prioritized-dueling --hidden-sizes 16 --seeds 0 1"
    assert command(f"{train} --total-timesteps 1600 --out whole")[0] == 0
    assert command(f"{train} --total-timesteps 800 --out halves")[0] == 0
    (tmp_path / "Log.npz").rename("moved.npz")
    assert command("resume halves --total-timesteps 1600")[0] == 0
    whole, halves = (agent_weights(dqv.Agent.load(f"{x}/seed-1")) for x in ("whole", "halves"))
    np.testing.assert_array_equal(whole, halves)
    assert "no environment was given" in command("eval whole")[2]

    online = dqv.Agent.load("whole/seed-1", fork, dataset="moved.npz")._plan.config
    assert (online.train_freq, online.total_timesteps, online.eval_interval) == (4, 200_000, 20_000)
    assert online.pretrained
    assert online.buffer_size > 50_500


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"agent": "pqn"}, "through a replay"),
        ({"buffer_size": 100}, "would lose some of the log"),
        ({"eval_interval": 100}, "cannot be played in"),
        ({"task": "control"}, "needs an environment"),
    ],
)
def test_what_cannot_work_with_a_log_is_refused(settings, message):
    with pytest.raises(dqv.UsageError, match=message):
        dqv.Agent(dataset=fork_log(), **settings)
