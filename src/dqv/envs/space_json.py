"""Gymnasium's spaces as JSON, so that a model file needs no pickle.

Keys and characters are sorted. Their order decides the encoding, and can differ between processes.
"""

from typing import Any

import numpy as np
from gymnasium import spaces


def to_json(space: spaces.Space) -> dict[str, Any]:
    match space:
        case spaces.Box():
            bounds = {"low": _compact(space.low), "high": _compact(space.high)}
            return {"type": "Box", "shape": space.shape, "dtype": str(space.dtype), **bounds}
        case spaces.Discrete():
            return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
        case spaces.MultiDiscrete():
            return {
                "type": "MultiDiscrete",
                "n": space.nvec.tolist(),
                "start": space.start.tolist(),
            }
        case spaces.MultiBinary():
            return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
        case spaces.Text():
            lengths = {"min": space.min_length, "max": space.max_length}
            return {"type": "Text", "characters": "".join(sorted(space.character_set)), **lengths}
        case spaces.Dict():
            return {
                "type": "Dict",
                "items": [[key, to_json(space[key])] for key in sorted(space.keys(), key=str)],
            }
        case spaces.Tuple() | spaces.OneOf():
            kind = "Tuple" if isinstance(space, spaces.Tuple) else "OneOf"
            return {"type": kind, "items": [to_json(s) for s in space.spaces]}
    raise TypeError(space)


def from_json(data: dict[str, Any]) -> spaces.Space:
    match data["type"]:
        case "Box":
            low, high = (np.full(data["shape"], data[k], data["dtype"]) for k in ("low", "high"))
            return spaces.Box(low, high, dtype=data["dtype"])
        case "Discrete":
            return spaces.Discrete(data["n"], start=data["start"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(data["n"], start=data["start"])
        case "MultiBinary":
            return spaces.MultiBinary(data["n"])
        case "Text":
            return spaces.Text(data["max"], min_length=data["min"], charset=data["characters"])
        case "Dict":
            return spaces.Dict([(key, from_json(item)) for key, item in data["items"]])
        case "Tuple":
            return spaces.Tuple(map(from_json, data["items"]))
        case "OneOf":
            return spaces.OneOf(map(from_json, data["items"]))
    raise ValueError(f"unknown space {data['type']}")


def _compact(bound: np.ndarray) -> Any:
    return bound.flat[0].item() if (bound == bound.flat[0]).all() else bound.tolist()
