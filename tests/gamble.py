"""A small problem with skewed random rewards, solved without dqv under random behaviour."""

import numpy as np
from scipy.special import logsumexp

from toys import Table

GAMMA = 0.5
GAMBLE = Table([[1, 0], [0, -1]], [[1, -0.5], [-1, 2]], limit=3, widths=[[2, 1], [1, 3]])
SUCCESSORS, REWARDS, WIDTHS = map(np.array, (GAMBLE.successors, GAMBLE.rewards, GAMBLE.widths))
GOES_ON = SUCCESSORS >= 0

SETTINGS = {
    "gamma": GAMMA,
    "exploration_initial_eps": 1,
    "exploration_final_eps": 1,
    "exploration_repeat": 1,
    "hidden_sizes": (32,),
    "num_envs": 64,
    "batch_size": 64,
    "learning_rate": 0.01,
    "learning_rate_decay_steps": 200_000,
    "learning_rate_final_fraction": 0.01,
    "eval_interval": 0,
    "log_interval": 100_000,
}
WITH_REPLAY = {**SETTINGS, "n_steps": 1, "train_freq": 64, "target_update_interval": 2_000}


def backed_up(state_values):
    return REWARDS + GAMMA * GOES_ON * state_values[SUCCESSORS]


def exact_q(rule):
    q, v = np.zeros((2, 2)), np.zeros(2)
    for _ in range(200):
        soft = 0.03 * logsumexp(q / 0.03, axis=1)
        greedy = backed_up(q.max(axis=1))
        q, v = {
            "dqv": (backed_up(v), backed_up(v).mean(axis=1)),
            "dqv-max": (backed_up(v), greedy.mean(axis=1)),
            "munchausen": (backed_up(soft) + 0.9 * np.clip(q - soft[:, None], -1, 0), v),
        }.get(rule, (greedy, v))
    return q


def exact_quantiles(rule, levels):
    """From the distribution of each return on a fine grid, iterated to its fixed point."""
    edges = np.linspace(-3, 7, 2_001)
    centres, best = (edges[1:] + edges[:-1]) / 2, exact_q(rule).argmax(axis=1)

    def backed_up_cdf(state_cdfs):
        cdfs = np.empty((2, 2, len(edges)))
        for place in np.ndindex(2, 2):
            future = GAMMA * centres * GOES_ON[place]
            noise = (edges[:, None] - future - REWARDS[place]) / WIDTHS[place] + 1 / 3
            cdfs[place] = np.sqrt(noise.clip(0, 1)) @ np.diff(state_cdfs[SUCCESSORS[place]])
        return cdfs

    q = np.broadcast_to(edges >= 0, (2, 2, len(edges))).astype(float)
    v = q[:, 0]
    for _ in range(14):
        greedy = q[[0, 1], best]
        q = backed_up_cdf(greedy if rule == "dqn" else v)
        v = (backed_up_cdf(greedy) if rule == "dqv-max" else q).mean(axis=1)
    return edges[(q[..., None, :] < np.array(levels)[:, None]).sum(axis=-1)]


def exact_lambda_q(td_lambda, rollout):
    """Of Peng's Q(λ), whose returns bootstrap in full at a time limit and at a rollout's end."""
    visits = np.zeros((GAMBLE.limit, 2))  # by time in the episode, and state
    visits[0, 0] = 1
    for time, state, action in np.ndindex(GAMBLE.limit - 1, 2, 2):
        if GOES_ON[state, action]:
            visits[time + 1, SUCCESSORS[state, action]] += visits[time, state] / 2

    def expected_return(q, steps):
        if steps == 1:
            return backed_up(q.max(axis=1))
        later = expected_return(q, steps - 1).mean(axis=1)
        return backed_up((1 - td_lambda) * q.max(axis=1) + td_lambda * later)

    q = np.zeros((2, 2))
    for _ in range(60):
        total = sum(
            visits[time][:, None] * expected_return(q, min(GAMBLE.limit - time, rollout - place))
            for time, place in np.ndindex(GAMBLE.limit, rollout)
        )
        q = total / (rollout * visits.sum(axis=0)[:, None])
    return q
