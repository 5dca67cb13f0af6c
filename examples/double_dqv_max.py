"""A rule of your own: DQV-Max, with Double DQN's way of valuing the best next action."""

import dqv


def double_dqv_max(t: dqv.Transition, online: dqv.Estimates, frozen: dqv.Estimates) -> dqv.Targets:
    best = online.q_t.argmax()
    return dqv.Targets(
        q=t.r_t + t.discount_t * online.v_t,
        v=t.r_t + t.discount_t * frozen.q_t[best],
    )


if __name__ == "__main__":
    agent = dqv.Agent("dqv-max", "CartPole-v1", rule=double_dqv_max).learn(progress_bar=True)
    print(agent.evaluate().mean_return)
