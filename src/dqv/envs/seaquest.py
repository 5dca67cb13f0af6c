"""MinAtar's Seaquest (Young and Tian 2019), written anew to the original's rules.

`play` holds the rules, and takes its luck as an argument. `Seaquest` rolls the dice.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from dqv.core.types import Array

NOOP, LEFT, UP, RIGHT, DOWN, FIRE = ACTIONS = range(6)

_SIZE = 10
_SURFACE_ROW, _DEEPEST_ROW, _GAUGE_ROW = 0, 8, 9
_FULL_OXYGEN = 200
_FULL_LOAD = 6  # divers
_STICKY_CHANCE = 0.1
_SUB_CHANCE = 1 / 3

# Steps from one event to the next. Those of enemies' moves and arrivals depend on the level.
_SHOT_PERIOD = 5
_SUB_SHOT_PERIOD = 11
_DIVER_MOVE_PERIOD = 6
_DIVER_ARRIVAL_PERIOD = 30

# A newcomer pushes the oldest entry off its queue, which by then has always left the screen:
_MAX_SHOTS = 2  # one in 5 steps, gone within 10
_MAX_DIVERS = 2  # one in 30 steps, gone within 60
_MAX_ENEMIES = 30  # at the top level, one a step, gone within 30; fewer at the levels below


class Luck(NamedTuple):
    """All that chance may decide in a step. A heading is 1 for right, and -1 for left."""

    action_sticks: Array
    enemy_is_sub: Array
    enemy_row: Array
    enemy_heading: Array
    diver_row: Array
    diver_heading: Array


class Player(NamedTuple):
    row: Array
    column: Array
    heading: Array


class Movers(NamedTuple):
    """Things that cross the screen along a row, newest first."""

    present: Array
    row: Array
    column: Array
    heading: Array
    age: Array
    until_move: Array
    is_sub: Array


class Bullets(NamedTuple):
    """The enemies' bullets: an integer for each row, with a bit for each column."""

    leftward: Array
    rightward: Array


class World(NamedTuple):
    player: Player
    shots: Movers
    divers: Movers
    enemies: Movers
    bullets: Bullets
    oxygen: Array
    load: Array  # divers on board
    level: Array  # times that the player has surfaced
    last_action: Array
    until_shot: Array
    until_diver: Array
    until_enemy: Array


def new_world() -> World:
    zero, no_bullets = jnp.int32(0), jnp.zeros(_SIZE, jnp.int32)
    return World(
        player=Player(row=jnp.int32(_SURFACE_ROW), column=jnp.int32(5), heading=jnp.int32(-1)),
        shots=_empty_queue(_MAX_SHOTS),
        divers=_empty_queue(_MAX_DIVERS),
        enemies=_empty_queue(_MAX_ENEMIES),
        bullets=Bullets(no_bullets, no_bullets),
        oxygen=jnp.int32(_FULL_OXYGEN),
        load=zero,
        level=zero,
        last_action=jnp.int32(NOOP),
        until_shot=zero,
        until_diver=jnp.int32(_DIVER_ARRIVAL_PERIOD),
        until_enemy=_enemy_arrival_period(zero),
    )


def draw_luck(key: Array) -> Luck:
    sticks, kind, enemy_row, enemy_side, diver_row, diver_side = jax.random.uniform(key, (6,))
    return Luck(
        action_sticks=sticks < _STICKY_CHANCE,
        enemy_is_sub=kind < _SUB_CHANCE,
        enemy_row=1 + (enemy_row * _DEEPEST_ROW).astype(jnp.int32),
        enemy_heading=jnp.where(enemy_side < 0.5, 1, -1),
        diver_row=1 + (diver_row * _DEEPEST_ROW).astype(jnp.int32),
        diver_heading=jnp.where(diver_side < 0.5, 1, -1),
    )


def play(world: World, action: Array, luck: Luck) -> tuple[World, Array, Array]:
    """The next world, the reward, and whether the game is over. The phases' order matters."""
    action = jnp.where(luck.action_sticks, world.last_action, action).astype(jnp.int32)
    was_submerged = world.player.row != _SURFACE_ROW

    world = _admit_diver(_admit_enemy(world, luck), luck)
    world = _steer(_fire(world, action), action)
    world, hits = _move_shots(world)
    world = _move_divers(world)
    world, late_hits, struck = _move_enemies(world)
    world, shot = _move_bullets(world)
    world, bonus, failed = _breathe(world, was_submerged)

    reward = (hits + late_hits + bonus).astype(jnp.float32)
    return world._replace(last_action=action), reward, struck | shot | failed


def observe(world: World) -> Array:
    """The screen, by row, column and the original's ten channels."""
    player, enemies, divers = world.player, world.enemies, world.divers
    rows = jnp.arange(_SIZE)
    oxygen_bar = (1 << _oxygen_cells(world.oxygen)) - 1
    load_cells = jnp.maximum(world.load, 0)
    load_bar = ((1 << load_cells) - 1) << (_SIZE - 1 - load_cells)
    channels = [
        jnp.where(rows == player.row, _bit(player.column), 0),
        jnp.where(rows == player.row, _bit(player.column - player.heading), 0),
        _row_bits(world.shots),
        _row_bits(_trails(enemies)) | _row_bits(_trails(divers)),
        world.bullets.leftward | world.bullets.rightward,
        _row_bits(_only(enemies, ~enemies.is_sub)),
        _row_bits(_only(enemies, enemies.is_sub)),
        jnp.where(rows == _GAUGE_ROW, oxygen_bar, 0),
        jnp.where(rows == _GAUGE_ROW, load_bar, 0),
        _row_bits(divers),
    ]
    bits = jnp.stack(channels, axis=-1)
    column_bits = 1 << np.arange(_SIZE, dtype=np.int32)
    return bits[:, None, :] & column_bits[None, :, None] != 0


class State(eqx.Module):
    """A world, with the fields that the other games' states have in pgx."""

    world: World
    observation: Array
    rewards: Array
    terminated: Array
    _step_count: Array


class Seaquest:
    """The game, called as pgx's are."""

    minimal_action_set = np.array(ACTIONS)

    def init(self, key: Array) -> State:
        world = new_world()
        no_reward, over, steps = jnp.zeros(1, jnp.float32), jnp.bool_(False), jnp.int32(0)
        return State(world, observe(world), no_reward, over, steps)

    def step(self, state: State, action: Array, key: Array) -> State:
        world, reward, over = play(state.world, action, draw_luck(key))
        return State(world, observe(world), reward[None], over, state._step_count + 1)


def _enemy_arrival_period(level: Array) -> Array:
    return jnp.maximum(20 - level, 1)


def _enemy_move_period(level: Array) -> Array:
    return jnp.maximum(6 - level // 2, 3)


def _admit_enemy(world: World, luck: Luck) -> World:
    enemies, row, heading = world.enemies, luck.enemy_row, luck.enemy_heading
    oncoming = enemies.present & (enemies.row == row) & (enemies.heading != heading)
    enemy = _newcomer(row, _entry_column(heading), heading, _enemy_move_period(world.level))
    enemy = enemy._replace(present=~oncoming.any(), is_sub=luck.enemy_is_sub)
    due = world.until_enemy == 0
    until_enemy = jnp.where(due, _enemy_arrival_period(world.level), world.until_enemy) - 1
    return world._replace(enemies=_push_if(due, enemy, enemies), until_enemy=until_enemy)


def _admit_diver(world: World, luck: Luck) -> World:
    row, heading = luck.diver_row, luck.diver_heading
    diver = _newcomer(row, _entry_column(heading), heading, _DIVER_MOVE_PERIOD)
    due = world.until_diver == 0
    until_diver = jnp.where(due, _DIVER_ARRIVAL_PERIOD, world.until_diver) - 1
    return world._replace(divers=_push_if(due, diver, world.divers), until_diver=until_diver)


def _fire(world: World, action: Array) -> World:
    player = world.player
    shot = _newcomer(player.row, player.column, player.heading, period=1)
    fires = (action == FIRE) & (world.until_shot == 0)
    until_shot = jnp.maximum(jnp.where(fires, _SHOT_PERIOD, world.until_shot) - 1, 0)
    return world._replace(shots=_push_if(fires, shot, world.shots), until_shot=until_shot)


def _steer(world: World, action: Array) -> World:
    across = jnp.where(action == LEFT, -1, jnp.where(action == RIGHT, 1, 0))
    down = jnp.where(action == UP, -1, jnp.where(action == DOWN, 1, 0))
    player = Player(
        row=jnp.clip(world.player.row + down, _SURFACE_ROW, _DEEPEST_ROW),
        column=jnp.clip(world.player.column + across, 0, _SIZE - 1),
        heading=jnp.where(across == 0, world.player.heading, across),
    )
    return world._replace(player=player)


def _move_shots(world: World) -> tuple[World, Array]:
    return _resolve_hits(world._replace(shots=_advance(world.shots, period=1)))


def _move_divers(world: World) -> World:
    divers = _advance(world.divers, _DIVER_MOVE_PERIOD)
    met = _touch(world.divers, world.player) | _touch(divers, world.player)
    boarding = met & (world.load + met.cumsum() <= _FULL_LOAD)  # the last seat goes to the newest
    load = world.load + boarding.sum(dtype=jnp.int32)
    return world._replace(divers=_only(divers, ~boarding), load=load)


def _move_enemies(world: World) -> tuple[World, Array, Array]:
    """Also gives how many swam into a shot, and whether any touched the player."""
    enemies = _advance(world.enemies, _enemy_move_period(world.level))
    struck = _touch(world.enemies, world.player) | _touch(enemies, world.player)
    # Before the hits, since a sub that swims into a shot still fires in that step.
    firing = _only(enemies, enemies.is_sub & (enemies.age % _SUB_SHOT_PERIOD == 0))
    bullets = Bullets(
        leftward=world.bullets.leftward | _row_bits(_only(firing, firing.heading < 0)),
        rightward=world.bullets.rightward | _row_bits(_only(firing, firing.heading > 0)),
    )
    world, hits = _resolve_hits(world._replace(enemies=enemies, bullets=bullets))
    return world, hits, struck.any()


def _move_bullets(world: World) -> tuple[World, Array]:
    """Also gives whether one touched the player, before its move or after."""
    before, whole_row = world.bullets, (1 << _SIZE) - 1
    after = Bullets(leftward=before.leftward >> 1, rightward=(before.rightward << 1) & whole_row)
    swept = before.leftward | before.rightward | after.leftward | after.rightward
    shot = swept[world.player.row] & _bit(world.player.column) != 0
    return world._replace(bullets=after), shot


def _breathe(world: World, was_submerged: Array) -> tuple[World, Array, Array]:
    """Also gives the bonus for a full load, and whether the player drowned or came up empty."""
    submerged = world.player.row != _SURFACE_ROW
    surfaces = was_submerged & ~submerged
    comes_up_empty = surfaces & (world.load == 0)
    refills = surfaces & ~comes_up_empty
    delivers = surfaces & (world.load == _FULL_LOAD)
    bonus = jnp.where(delivers, _oxygen_cells(world.oxygen), 0)
    failed = comes_up_empty | (world.oxygen <= 0)

    oxygen = jnp.where(submerged, world.oxygen - 1, world.oxygen)
    # As in the original, a refill costs a diver even after a delivery. The load is then negative,
    # and since only a load of exactly 0 is fatal, the player may go on surfacing with nobody.
    load = jnp.where(delivers, 0, world.load)
    world = world._replace(
        oxygen=jnp.where(refills, _FULL_OXYGEN, oxygen),
        load=jnp.where(refills, load - 1, load),
        level=jnp.where(refills, world.level + 1, world.level),
    )
    return world, bonus, failed


def _resolve_hits(world: World) -> tuple[World, Array]:
    """A shot takes one enemy from its cell: the oldest fish, or else the oldest sub.

    Two shots never share a cell, since the player cannot overtake one.
    """
    shots, enemies = world.shots, world.enemies
    touching = jax.vmap(_touch, (None, 0))(enemies, shots) & shots.present[:, None]
    seniority = jnp.arange(_MAX_ENEMIES)
    priority = jnp.where(enemies.is_sub, seniority, seniority + _MAX_ENEMIES)
    highest = jnp.where(touching, priority, -1).max(axis=1)
    spent, destroyed = highest >= 0, (priority == highest[:, None]).any(axis=0)
    world = world._replace(shots=_only(shots, ~spent), enemies=_only(enemies, ~destroyed))
    return world, spent.sum()


def _empty_queue(length: int) -> Movers:
    zeros, nobody = jnp.zeros(length, jnp.int32), jnp.zeros(length, bool)
    return Movers(nobody, zeros, zeros, zeros, zeros, zeros, nobody)


def _newcomer(row: Array, column: Array, heading: Array, period: Array | int) -> Movers:
    return Movers(
        present=jnp.bool_(True),
        row=row,
        column=column,
        heading=heading,
        age=jnp.int32(0),
        until_move=jnp.int32(period),
        is_sub=jnp.bool_(False),
    )


def _entry_column(heading: Array) -> Array:
    return jnp.where(heading > 0, 0, _SIZE - 1)


def _push_if(condition: Array, newcomer: Movers, queue: Movers) -> Movers:
    def push(new: Array, old: Array) -> Array:
        return jnp.where(condition, jnp.concatenate([new[None].astype(old.dtype), old[:-1]]), old)

    return jax.tree.map(push, newcomer, queue)


def _advance(movers: Movers, period: Array | int) -> Movers:
    """One step later. A new period holds for each mover only from its next move on."""
    until_move = movers.until_move - 1
    moves = until_move == 0
    column = jnp.where(moves, movers.column + movers.heading, movers.column)
    return movers._replace(
        present=movers.present & _on_screen(column),
        column=column,
        age=movers.age + 1,
        until_move=jnp.where(moves, period, until_move),
    )


def _only(movers: Movers, chosen: Array) -> Movers:
    return movers._replace(present=movers.present & chosen)


def _touch(movers: Movers, other: Player | Movers) -> Array:
    return movers.present & (movers.row == other.row) & (movers.column == other.column)


def _trails(movers: Movers) -> Movers:
    return movers._replace(column=movers.column - movers.heading)


def _row_bits(movers: Movers) -> Array:
    """An integer for each row, with a bit set for each column that holds a mover."""
    in_row = movers.present & (movers.row == jnp.arange(_SIZE)[:, None])
    return jnp.bitwise_or.reduce(jnp.where(in_row, _bit(movers.column), 0), axis=1)


def _bit(column: Array) -> Array:
    return jnp.where(_on_screen(column), 1 << column, 0)


def _on_screen(column: Array) -> Array:
    return (column >= 0) & (column < _SIZE)


def _oxygen_cells(oxygen: Array) -> Array:
    return jnp.maximum(oxygen, 0) * _SIZE // _FULL_OXYGEN
