"""From whatever names an environment to its source."""

import contextlib
import functools
import importlib
import importlib.util
import sys
from collections.abc import Collection, Generator
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv

from dqv.core.errors import UsageError, unknown
from dqv.envs import atari, corridor, gymnax_envs, minatar
from dqv.envs.gymnasium_sources import (
    FactorySource,
    InstanceSource,
    make_by_spec,
    same_environment_again,
)
from dqv.envs.serial import SerialEnvs
from dqv.envs.source import Source
from dqv.settings import Config

CLASSIC = ("CartPole-v1", "Acrobot-v1", "MountainCar-v0")


def find_source(env: Any, env_kwargs: dict[str, Any], ignored: Collection[str] = ()) -> Source:
    """`env` is an id, a Gymnasium or gymnax environment, or a function that makes one."""
    if isinstance(env, Source):
        return env
    if isinstance(env, str):
        return _from_id(env.strip(), env_kwargs, ignored)
    if source := _from_object(env, ignored):
        if env_kwargs:
            raise UsageError("env_kwargs cannot change an environment that is already made.")
        return source
    if callable(env):
        make: Any = functools.partial(env, **env_kwargs)
        made = make()
        if isinstance(made, gymnasium.Env):
            name = made.spec.id if made.spec else type(made.unwrapped).__name__
            source = FactorySource(f"<{name} factory>", make, made, has_id=False, ignored=ignored)
            with contextlib.closing(source.open_for_evaluation(Config(), 1)) as second:
                if isinstance(second, SerialEnvs) and second.envs[0].unwrapped is made.unwrapped:
                    raise same_environment_again()
            return source
        if source := _from_object(made, ignored):
            return source
        env = made
    if any(base.__module__.startswith("gym.") for base in type(env).__mro__):
        raise UsageError(
            f"{type(env).__name__} is written for the old Gym. Derive it from gymnasium.Env, or "
            "wrap it with Shimmy."
        )
    raise UsageError(
        f"a {type(env).__name__} is not an environment. Pass an id, a Gymnasium environment or "
        "vector environment, a gymnax environment, or a function that makes one."
    )


def bare_name(name: str) -> str:
    """Without the module, which depends on how the code was loaded."""
    return name.rpartition(":")[2].strip().lower()


def import_module(name: str) -> Any:
    """Import a module that the user named. Its own errors keep their traceback."""
    if not all(part.isidentifier() for part in name.split(".")):
        raise UsageError(f"{name!r} is not a module's name. Write it as in an import statement.")
    if name not in sys.modules and importlib.util.find_spec(name.partition(".")[0]) is None:
        sys.path.append(str(Path.cwd()))  # as with `python`, it may be a file in this folder
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise UsageError(
            f"there is no module {name!r}. Install it, or run from the folder that holds it."
        ) from None


def _from_object(env: Any, ignored: Collection[str]) -> Source | None:
    if isinstance(env, gymnasium.Env | VectorEnv):
        return InstanceSource(env, ignored)
    env, params = env if isinstance(env, tuple) and len(env) == 2 else (env, None)
    if not isinstance(env, type) and hasattr(env, "default_params"):
        name = f"<{type(env).__name__} object>"
        return gymnax_envs.GymnaxSource(name, env, params, has_id=False, ignored=ignored)
    return None


def _from_id(name: str, env_kwargs: dict[str, Any], ignored: Collection[str]) -> Source:
    if not name:
        raise UsageError("no environment was given. Name one, such as --env CartPole-v1.")
    module, _, env_id = name.rpartition(":")
    if module:
        import_module(module)
    gymnax_ids = sys.modules["gymnax"].registered_envs if module and "gymnax" in sys.modules else ()
    known = [*gymnax_ids, *corridor.IDS, *gymnasium.registry, *minatar.GAMES, *atari.atari_ids()]
    if env_id not in known:
        matches = [other for other in known if other.lower() == env_id.lower()]
        if not matches:
            hint = (
                "`dqv list` shows the environments. If a package or a file of yours registers this "
                f"one, name its module too, as in my_module:{env_id}."
            )
            raise unknown("environment", env_id, known, hint)
        env_id = matches[0]
    name = f"{module}:{env_id}" if module else env_id

    if env_id in atari.atari_ids():
        return atari.AtariSource(env_id, env_kwargs)
    spec = gymnasium.registry.get(name)
    if spec and str(spec.entry_point).startswith("ale_py"):
        game = spec.name.removesuffix("NoFrameskip")
        raise UsageError(
            f"{name} would get no Atari preprocessing. Use {game}Deterministic-v4, "
            f"{game}NoFrameskip-v4 or ALE/{game}-v5; or gymnasium:{name} to take it as it is."
        )
    if name in minatar.GAMES:
        if env_kwargs:
            raise UsageError(f"{name} takes no env_kwargs. Leave them out.")
        return minatar.minatar_source(name)
    if name in CLASSIC and not env_kwargs:  # keyword arguments are those of Gymnasium's original
        return gymnax_envs.classic_source(name)
    if env_id in gymnax_ids and (module == "gymnax" or env_id not in gymnasium.registry):
        with _making(name):
            made = sys.modules["gymnax"].make(env_id, **env_kwargs)
        return gymnax_envs.GymnaxSource(name, *made, ignored=ignored)
    limit = env_kwargs.get("max_episode_steps", 1)
    if not isinstance(limit, int) or not (limit > 0 or limit == -1):
        raise UsageError(f"max_episode_steps must be a whole number above 0, not {limit!r}.")
    with _making(name):
        # A worker process has not seen the registration, so it gets the spec itself.
        make = functools.partial(make_by_spec, gymnasium.spec(env_id), **env_kwargs)
        probe = make()
    return FactorySource(name, make, probe, has_id=True, ignored=ignored)


@contextlib.contextmanager
def _making(name: str) -> Generator[None]:
    """A missing package or a wrong keyword is bad input. Other errors keep their traceback."""
    try:
        yield
    except gymnasium.error.Error as error:
        raise UsageError(f"cannot make {name}: {error}") from None
    except TypeError as error:
        if "keyword argument" not in str(error) and "required positional" not in str(error):
            raise
        cause = str(error).partition(" was raised from")[0]
        raise UsageError(f"cannot make {name}: {cause}. Check env_kwargs.") from None
