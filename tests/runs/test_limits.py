import pytest

import dqv


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"hidden_sizes": [16_384] * 600}, "Lower hidden_sizes"),
        ({"hidden_sizes": [16_384] * 6, "batch_size": 65_536}, "Lower batch_size"),
        ({"values": "implicit", "n_quantiles": 1_024, "batch_size": 65_536}, "Lower batch_size"),
        ({"replay": "none", "train_freq": 1e9, "n_epochs": 1}, "Lower train_freq"),
        ({"seeds": range(10**9)}, "at most 100,000"),
        ({"num_envs": 65_536, "buffer_size": 1e5, "async_envs": True}, "Lower num_envs"),
    ],
)
def test_what_cannot_fit_is_refused_before_it_is_made(settings, message, tmp_path, monkeypatch):
    monkeypatch.setattr("dqv.core.machine.free_memory", lambda: 20 * 2**30)
    with pytest.raises(dqv.UsageError, match=message):
        dqv.train("dqv", "gymnasium:CartPole-v1", out=tmp_path / "run", **settings)
    assert list(tmp_path.iterdir()) == []


def test_a_setting_cannot_be_assigned_to_an_agent():
    with pytest.raises(dqv.UsageError, match="learning_rate is fixed"):
        dqv.Agent("dqn", "CartPole-v1").learning_rate = 0.1
