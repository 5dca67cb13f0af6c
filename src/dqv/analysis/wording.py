"""An evaluation in words, for the command and for a notebook."""

import statistics
from collections.abc import Mapping
from typing import Any

_VALUES = {"max Q": "mean_max_q", "V": "mean_v", "true value": "discounted_return"}


def described(result: Mapping[str, Any]) -> str:
    """`result` has the fields of an `Evaluation`."""
    spread, episodes = statistics.pstdev(result["returns"]), len(result["returns"])
    text = f"return {result['mean_return']:,.1f}"
    text += f" (sd {spread:,.1f}, {episodes} episodes)" if episodes > 1 else ""
    for name, key in _VALUES.items():
        if result.get(key) is not None:
            text += f", {name} {result[key]:.4g}"
    if result.get("caveat"):
        text += f" ({result['caveat']})"
    if capped := result["capped"]:
        text += f"; {capped} episodes were cut at the cap of {result['max_steps']:,} steps"
    if calibration := result.get("calibration"):
        levels, shares = (
            ", ".join(f"{x:.0%}" for x in row) for row in zip(*calibration, strict=True)
        )
        text += f"\n  returns fell below the predicted {levels} quantiles in {shares} of states"
    return text
