"""Seaquest, step by step against the `minatar` package."""

import collections
import functools

import jax
import jax.numpy as jnp
import minatar
import numpy as np
import pytest

from dqv.envs import seaquest
from dqv.envs.registry import find_source
from dqv.envs.seaquest import DOWN, FIRE, LEFT, NOOP, RIGHT, UP, Luck

PLAYER, ENEMY_BULLET = 0, 4  # channels
TOP_LEVEL = 19


class RecordedRandom:
    """Stands in for the original's generator, and keeps what it gave."""

    def __init__(self, rng):
        self.rng, self.draws = rng, []

    def rand(self):
        self.draws.append(self.rng.random())
        return self.draws[-1]

    def randint(self, low, high):
        self.draws.append(self.rng.integers(low, high))
        return self.draws[-1]


def act_and_record_luck(original, action):
    """Whatever the original does not draw in this step is made up, and must have no effect."""
    game, random = original.env, original.random
    enemy_due, diver_due = game.e_spawn_timer == 0, game.d_spawn_timer == 0
    random.draws.clear()
    reward, over = original.act(action)
    sticks = random.draws[0] < original.sticky_action_prob
    enemy_side, kind, enemy_row = random.draws[1:4] if enemy_due else (0, 0, 4)
    diver_side, diver_row = random.draws[-2:] if diver_due else (0, 4)
    enemy_heading, diver_heading = (1 if side < 0.5 else -1 for side in (enemy_side, diver_side))
    luck = Luck(sticks, kind < 1 / 3, enemy_row, enemy_heading, diver_row, diver_heading)
    return luck, reward, over


def choose_action(game, rng, surfaces_with):
    """Shoots what is ahead, fetches divers, and surfaces with enough of them or for air."""
    if rng.random() < 0.15:
        return rng.integers(6)
    x, y, load = game.sub_x, game.sub_y, game.diver_count
    needs_air = game.oxygen < 20 and load != 0
    hurries_the_ramp = load < 0 and game.ramp_index < TOP_LEVEL and rng.random() < 0.7
    if y == 0:
        return DOWN
    if surfaces_with is not None and (load >= surfaces_with or needs_air or hurries_the_ramp):
        return UP
    enemies = game.e_fish + game.e_subs
    if game.shot_timer == 0 and any(e[1] == y and (e[0] > x) == game.sub_or for e in enemies):
        return FIRE
    if not game.divers:
        return rng.integers(6) if y > 2 else DOWN
    diver_x, diver_y = game.divers[-1][:2]
    if diver_y != y:
        return DOWN if diver_y > y else UP
    return RIGHT if diver_x > x else LEFT


def play_original(seed, steps):
    """Episodes end to end, and a count of the situations that came up.

    A collision must be reported, but play goes on after it, to reach the crowded top level.
    """
    rng, seen, record = np.random.default_rng(seed), collections.Counter(), []
    while len(record) < steps:
        original = minatar.Environment("seaquest")
        game = original.env
        original.random = game.random = RecordedRandom(rng)
        surfaces_with = [6, 6, 6, 2, 1, None][rng.integers(6)]
        for step in range(min(1500, steps - len(record))):
            oxygen, load = game.oxygen, game.diver_count
            action = choose_action(game, rng, surfaces_with)
            luck, reward, over = act_and_record_luck(original, action)
            record.append((step == 0, action, luck, original.state(), reward, over))

            drowned, came_up_empty = oxygen == 0, game.sub_y == 0 and not game.surface
            delivered = load == 6 and game.diver_count < 0
            cells = [tuple(enemy[:2]) for enemy in game.e_fish + game.e_subs]
            beside_player = [game.sub_x, game.sub_y] in [diver[:2] for diver in game.divers]
            situations = {
                "hit": reward > 0 and not delivered,
                "collision": over and not drowned and not came_up_empty,
                "drowned": drowned,
                "came up empty": came_up_empty,
                "delivered six": delivered,
                "no room for a diver": load == 6 and beside_player,
                "top level": game.ramp_index == TOP_LEVEL,
                "enemies share a cell": len(set(cells)) < len(cells),
            }
            seen.update(name for name, happened in situations.items() if happened)
            if drowned or came_up_empty:
                break
            game.terminal = False
    starts, actions, lucks, screens, rewards, overs = zip(*record, strict=True)
    lucks = Luck(*map(np.array, zip(*lucks, strict=True)))
    inputs = np.array(starts), np.array(actions), lucks
    return inputs, (np.array(screens), np.array(rewards), np.array(overs)), seen


def scanned(step, carry, inputs, piece=20):
    """In pieces, as the tests' code generator rewrites a scan's whole output at each step."""
    scan, outputs = jax.jit(functools.partial(jax.lax.scan, step)), []
    for start in range(0, len(inputs[0]), piece):
        carry, output = scan(carry, jax.tree.map(lambda x, i=start: x[i : i + piece], inputs))
        outputs.append(output)
    return jax.tree.map(lambda *pieces: np.concatenate(pieces), *outputs)


def replay(inputs):
    def step(world, inputs):
        starts, action, luck = inputs
        world = jax.lax.cond(starts, seaquest.new_world, lambda: world)
        world, reward, over = seaquest.play(world, action, luck)
        return world, (seaquest.observe(world), reward, over)

    return scanned(step, seaquest.new_world(), inputs)


def compare_with_original(seed, steps):
    inputs, expected, seen = play_original(seed, steps)
    for name, ours, theirs in zip(
        ("screen", "reward", "end"), replay(inputs), expected, strict=True
    ):
        differences = np.argwhere(np.asarray(ours) != theirs)
        assert len(differences) == 0, f"the {name} first differs at {differences[0]}"
    return seen


def test_every_step_is_the_originals():
    seen = compare_with_original(seed=0, steps=20_000)
    assert len(seen) == 8, f"some situation never came up: {seen}"


def staged(queue, **fields):
    """The queue with these movers at its head."""
    count = len(fields["row"])
    fields["present"] = [True] * count
    return queue._replace(
        **{name: getattr(queue, name).at[:count].set(np.array(new)) for name, new in fields.items()}
    )


def step_both(game, world):
    """Compares one step of a scene that is too rare to wait for."""
    luck = Luck(*map(np.array, (False, False, 1, 1, 1, 1)))
    world, reward, over = jax.jit(seaquest.play)(world, NOOP, luck)
    assert (reward, over) == game.act(NOOP)
    np.testing.assert_array_equal(jax.jit(seaquest.observe)(world), game.state())


def test_a_sub_that_swims_into_a_shot_still_fires():
    game, world = minatar.Environment("seaquest").env, seaquest.new_world()
    game.e_subs, game.f_bullets = [[3, 4, True, 0, 0]], [[5, 4, False]]
    sub = staged(
        world.enemies, row=[4], column=[3], heading=[1], until_move=[1], age=[10], is_sub=[True]
    )
    shot = staged(world.shots, row=[4], column=[5], heading=[-1], until_move=[1])
    step_both(game, world._replace(enemies=sub, shots=shot))
    assert (len(game.e_subs), len(game.e_bullets)) == (0, 1)


def test_the_newer_of_two_divers_takes_the_last_seat():
    game, world = minatar.Environment("seaquest").env, seaquest.new_world()
    game.sub_y, game.diver_count, game.divers = 4, 5, [[5, 4, True, 2], [5, 4, False, 2]]
    divers = staged(world.divers, row=[4, 4], column=[5, 5], heading=[-1, 1], until_move=[3, 3])
    player = world.player._replace(row=jnp.int32(4))
    step_both(game, world._replace(player=player, load=jnp.int32(5), divers=divers))
    assert game.divers == [[5, 4, True, 1]]


def test_the_first_screen_and_the_actions_are_the_originals():
    original, source = minatar.Environment("seaquest"), find_source("MinAtar/Seaquest-v1", {})
    _, observation = jax.jit(source.compiled.reset)(jax.random.split(jax.random.key(0), 1))
    np.testing.assert_array_equal(observation.parts[0][0], original.state(), strict=True)
    assert [name[0] for name in source.action_names(None)] == original.env.action_map


def test_luck_has_the_originals_odds():
    keys = jax.random.split(jax.random.key(0), 100_000)
    luck = jax.device_get(jax.jit(jax.vmap(seaquest.draw_luck))(keys))
    rows, headings = dict.fromkeys(range(1, 9), 1 / 8), {-1: 1 / 2, 1: 1 / 2}
    odds = Luck({0: 0.9, 1: 0.1}, {0: 2 / 3, 1: 1 / 3}, rows, headings, rows, headings)
    for draws, expected in zip(luck, odds, strict=True):
        shares = {int(value): np.mean(draws == value) for value in np.unique(draws)}
        assert shares == pytest.approx(expected, abs=0.005)
    np.testing.assert_allclose(np.corrcoef(luck), np.eye(len(luck)), atol=0.015)


@functools.cache
def through_the_source(first_action):
    """Sixteen games, in each of which the player acts once and then waits."""
    env = find_source("MinAtar/Seaquest-v1", {}).compiled
    keys = jax.random.split(jax.random.key(0), (10_000, 16))
    actions = jnp.full(keys.shape, NOOP).at[0].set(first_action)

    def step(states, inputs):
        states, timestep = env.step(states, *inputs)
        screen = timestep.outcome.parts[0]
        return states, {
            "submerged": screen[:, 1:, :, PLAYER].any(axis=(1, 2)),
            "bullets": screen[..., ENEMY_BULLET],
            "terminal": timestep.terminal,
            "last": timestep.last,
        }

    return scanned(step, jax.jit(env.reset)(keys[0])[0], (actions, keys))


def test_oxygen_runs_out_in_the_201st_step_under_water():
    games = through_the_source(DOWN)
    assert games["submerged"].sum(axis=0).max() == 201


def test_enemy_bullets_never_stand_still():
    bullets = through_the_source(NOOP)["bullets"]
    # Several frames, since one bullet may take another's place.
    standing = bullets[:-3] & bullets[1:-2] & bullets[2:-1] & bullets[3:]
    assert bullets[-500:].any()
    assert not standing.any()


def test_a_game_spent_at_the_surface_is_cut_at_the_time_limit():
    games = through_the_source(NOOP)
    assert not games["terminal"].any()
    assert not games["last"][:-1].any()
    assert games["last"][-1].all()
