"""A log as it was given, from a dict, an .npz file or Minari. Nothing in it is unpickled."""

import importlib.util
import json
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import jax
import numpy as np

from dqv.core.errors import UsageError
from dqv.envs.space_json import from_json
from dqv.envs.spaces import MASK
from dqv.settings.parsing import canonical_key

NEEDED = "observations", "actions", "rewards", "next_observations", "terminations", "truncations"
MASKS = "action_masks", "next_action_masks"
SPACES = "spaces"  # in a file that dqv recorded, as JSON


class Columns(NamedTuple):
    name: str
    by_name: Mapping[str, Any]
    spaces: tuple[gymnasium.Space, gymnasium.Space] | None = None  # of observations and actions


def dataset_name(dataset: Any) -> str:
    """A path or an id; or, in angle brackets, a description."""
    if isinstance(dataset, str | Path):
        return str(dataset)
    return f"<{dataset.id if _is_minari(dataset) else type(dataset).__name__} object>"


def read_columns(dataset: Any) -> Columns:
    name = dataset_name(dataset)
    if isinstance(dataset, str | Path):
        path = Path(dataset).expanduser()
        is_file = isinstance(dataset, Path) or path.is_file() or path.suffix.lower() == ".npz"
        dataset = _npz_arrays(path) if is_file else _minari_dataset(name)
    if _is_minari(dataset):
        spaces = dataset.observation_space, dataset.action_space
        return Columns(name, _minari_columns(dataset), spaces)
    if not isinstance(dataset, Mapping):
        raise UsageError(
            f"a {type(dataset).__name__} is not a dataset. Pass a Minari dataset or its id, or a "
            f"dict or .npz file of {', '.join(NEEDED)}."
        )
    columns = _grouped(dataset)
    if missing := [key for key in NEEDED if key not in columns]:
        raise UsageError(
            f"the log {name} lacks {', '.join(missing)}. It has {', '.join(columns) or 'nothing'}, "
            f"and needs {', '.join(NEEDED)}."
        )
    return Columns(name, columns, _recorded_spaces(name, columns.get(SPACES)))


def _grouped(arrays: Mapping[Any, Any]) -> dict[str, Any]:
    """An array named observations/stock is the entry stock of the observations."""
    columns: dict[str, Any] = {}
    for key in arrays:
        column, _, entry = str(key).partition("/")
        try:
            values = arrays[key]
        except ValueError:  # an open .npz file reads its arrays only now
            raise _pickled(key) from None
        if entry:
            columns.setdefault(canonical_key(column), {})[entry] = values
        else:
            columns[canonical_key(column)] = values
    return columns


def _npz_arrays(path: Path) -> Any:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            return _grouped(archive)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    except zipfile.BadZipFile, zlib.error, EOFError:
        raise UsageError(
            f"{path} is not a whole .npz file. Write the log with numpy.savez."
        ) from None


def _pickled(key: str) -> UsageError:
    return UsageError(
        f"the log's {key} are Python objects, and reading those could run code. Save arrays of "
        "numbers with rows of equal length, and a Dict's entries as observations/KEY."
    )


def _recorded_spaces(name: str, text: Any) -> Any:
    if text is None:
        return None
    try:
        observations, actions = map(from_json, json.loads(str(text)))
    except ValueError, KeyError, TypeError, AssertionError:
        raise UsageError(f"the {SPACES} in {name} are not as dqv writes them. Drop them.") from None
    return observations, actions


def _is_minari(dataset: Any) -> bool:
    return hasattr(dataset, "iterate_episodes")


def _minari_dataset(name: str) -> Any:
    if importlib.util.find_spec("minari") is None:
        raise UsageError(
            f"there is no file {name}. If that is a Minari id, install dqv's extra `minari`."
        )
    import minari
    from minari.dataset.minari_storage import MinariStorage
    from minari.storage import get_dataset_path

    try:
        metadata = MinariStorage.read_raw_metadata(get_dataset_path(name) / "data")
    except ValueError:
        raise UsageError(
            f"there is no file {name}, and no local Minari dataset with that id. Check the path, "
            "or fetch the dataset with `minari download`."
        ) from None
    if not {"observation_space", "action_space"} <= metadata.keys():
        raise UsageError(
            f"{name} does not state its spaces, so Minari would run the code that it names. If "
            "you trust it, pass minari.load_dataset(id) instead."
        )
    try:
        return minari.load_dataset(name)
    except (ValueError, ImportError) as error:
        raise UsageError(f"Minari cannot load {name}: {error}") from None


def _minari_columns(dataset: Any) -> dict[str, Any]:
    def without_last(x: Any) -> Any:
        return x[:-1]

    def without_first(x: Any) -> Any:
        return x[1:]

    def of_episode(episode: Any) -> dict[str, Any]:
        observations = jax.tree.map(np.asarray, episode.observations, is_leaf=_is_list)
        is_final = np.arange(len(episode.rewards)) == len(episode.rewards) - 1
        columns = {
            "observations": jax.tree.map(without_last, observations),
            "actions": episode.actions,
            "rewards": episode.rewards,
            "next_observations": jax.tree.map(without_first, observations),
            "terminations": episode.terminations,
            "truncations": episode.truncations | (is_final & ~episode.terminations),
        }
        if (masks := (episode.infos or {}).get(MASK)) is not None:
            columns |= dict(zip(MASKS, (without_last(masks), without_first(masks)), strict=True))
        return columns

    episodes = [of_episode(episode) for episode in dataset.iterate_episodes()]
    if not episodes:
        return {key: [] for key in NEEDED}
    return jax.tree.map(lambda *pieces: np.concatenate(pieces), *episodes)


def _is_list(node: Any) -> bool:
    return isinstance(node, list)
