import jax.numpy as jnp
import numpy as np
import pytest
import rlax
from hypothesis import given
from hypothesis import strategies as st

from dqv.core.types import Estimates, Transition
from dqv.rules import RULES

STEP = Transition(a_tm1=jnp.int32(0), r_t=jnp.float32(1), discount_t=jnp.float32(0.5))
ONLINE = Estimates(*map(jnp.array, ([1.0, 4.0], 2.0, [-1.0, 2.0], [7.0, 3.0], 6.0)))
FROZEN = Estimates(*map(jnp.array, ([5.0, 9.0], 3.0, [2.0, 6.0], [2.0, 8.0], 10.0)))


@pytest.mark.parametrize(
    ("name", "q", "v", "penalty"),
    [
        ("dqn", 1 + 0.5 * 8, None, 0),
        ("ddqn", 1 + 0.5 * 2, None, 0),
        ("dqv", 1 + 0.5 * 10, 1 + 0.5 * 10, 0),
        ("dqv-max", 1 + 0.5 * 6, 1 + 0.5 * 8, 0),
        ("bc-dqv-max", 1 + 0.5 * 6, 9, 0),
        ("rdq", 1 + 0.5 * 8, None, 0.0005 * (4 + 1 + 4)),
    ],
)
def test_targets_worked_by_hand(name, q, v, penalty):
    targets = RULES[name](STEP, ONLINE, FROZEN)
    assert targets.q == q
    assert targets.v == v
    assert targets.penalty == pytest.approx(penalty)


def test_munchausens_target_worked_by_hand():
    # Q of 0 and 0.03 ln 3 make a policy of 1/4 and 3/4, and a soft value of 0.03 ln 4.
    q = jnp.array([0, 0.03 * np.log(3), np.finfo(np.float32).min])
    frozen = FROZEN._replace(q_tm1=q, q_t=q + 2)
    expected = 1 + 0.9 * 0.03 * np.log(1 / 4) + 0.5 * (2 + 0.03 * np.log(4))
    assert RULES["munchausen"](STEP, ONLINE, frozen).q == pytest.approx(expected)
    assert RULES["munchausen"](STEP, ONLINE, FROZEN).q == pytest.approx(1 - 0.9 + 0.5 * 8)
    assert RULES["munchausen"](STEP._replace(discount_t=0), ONLINE, FROZEN).q == pytest.approx(0.1)


@pytest.mark.parametrize("name", sorted(RULES.keys() - {"munchausen"}))
def test_a_true_end_leaves_only_the_reward(name):
    assert RULES[name](STEP._replace(discount_t=jnp.float32(0)), ONLINE, FROZEN).q == 1


@given(st.integers(0, 2**31))
def test_errors_equal_rlax(seed):
    rng = np.random.default_rng(seed)
    online, frozen = (
        Estimates(*(jnp.float32(rng.normal(size=shape)) for shape in (4, (), 4, 4, ())))
        for _ in range(2)
    )
    a, r, d = step = Transition(jnp.int32(rng.integers(4)), *jnp.float32(rng.random(2)))
    q, v = online.q_tm1, online.v_tm1
    expected = {
        "dqn": (rlax.q_learning(q, a, r, d, frozen.q_t), None),
        "ddqn": (rlax.double_q_learning(q, a, r, d, frozen.q_t, online.q_t), None),
        "dqv": (rlax.qv_learning(q, a, r, d, frozen.v_t), rlax.td_learning(v, r, d, frozen.v_t)),
        "dqv-max": (rlax.qv_learning(q, a, r, d, online.v_t), rlax.qv_max(v, r, d, frozen.q_t)),
    }
    for name, (q_error, v_error) in expected.items():
        targets = RULES[name](step, online, frozen)
        assert float(targets.q - q[a]) == pytest.approx(float(q_error), abs=1e-6)
        assert v_error is None or float(targets.v - v) == pytest.approx(float(v_error), abs=1e-6)
