"""rejax's PQN on gymnax's Breakout. studies/against-rejax.toml gives dqv the same settings.

They are purejaxql's for MinAtar, with what rejax fixes: a 64 x 64 network, and Adam at one rate.
"""

import jax
from rejax import PQN
from rejax.evaluate import evaluate

SEEDS, STEPS, EPISODES = range(5), 4_096_000, 100

ALGORITHM = PQN.create(
    env="Breakout-MinAtar",
    total_timesteps=STEPS,
    eval_freq=STEPS,
    skip_initial_evaluation=True,
    num_envs=128,
    num_steps=32,
    num_minibatches=32,
    num_epochs=2,
    td_lambda=0.65,
    learning_rate=5e-4,
    max_grad_norm=10.0,
    eps_end=0.05,
    exploration_fraction=0.1,
)


@jax.jit
def score(seed: int) -> jax.Array:
    training_key, playing_key = jax.random.split(jax.random.PRNGKey(seed))
    state, _ = ALGORITHM.train(training_key)
    act = ALGORITHM.make_act(state)  # with epsilon 0.005
    _, returns = evaluate(act, playing_key, ALGORITHM.env, ALGORITHM.env_params, EPISODES, 1_000)
    return returns.mean()


if __name__ == "__main__":
    for seed in SEEDS:
        print(f"seed {seed}: {score(seed):.1f}", flush=True)
