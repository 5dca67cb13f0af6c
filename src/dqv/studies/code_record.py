"""What a cell's results owe to the user's code, so that a rerun notices when that has changed."""

import ast
import functools
import site
import sys
import sysconfig
from collections.abc import Iterator
from importlib import metadata
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

import gymnasium
import jax
import numpy as np
import xxhash

from dqv.core.errors import UsageError
from dqv.core.types import Estimates, Rule, Transition
from dqv.rules import RULES
from dqv.runs import migrations
from dqv.runs.files import read_json, write_json
from dqv.runs.model_file import saved_facts
from dqv.runs.plan import Plan

_FILE = "code.json"
_SIZES = np.logspace(-2, 3, 6, dtype=np.float32)  # of the values that a rule is tried on
_TRIALS = 32  # at each size


def check_unchanged(plan: Plan, folder: Path) -> None:
    file, model_file = folder / _FILE, next(folder.glob("seed-*/model.safetensors"), None)
    if model_file is None:
        return
    remedy = "Run the study into another folder, or move that one away."
    if migrations.environment_changed(saved_facts(model_file), plan.config):
        changed = plan.config.env
    elif file.exists() and (changed := _difference(read_json(file), _record(plan))):
        remedy += f" If the change affects no result, delete its {_FILE}."
    else:
        return
    raise UsageError(f"{changed} has changed since the runs in {folder} were made. {remedy}")


def write_record(plan: Plan, folder: Path) -> None:
    """The process that trains writes it, as another may hold an older version of the modules."""
    check_unchanged(plan, folder)
    write_json(folder / _FILE, _record(plan))


def _record(plan: Plan) -> dict[str, Any]:
    modules: dict[str, str] = {}
    for env in filter(None, (plan.config.env, plan.config.eval_env)):
        for module in _modules_behind(env):
            _add_module(module, modules)
    is_built_in = plan.rule in RULES.values()
    targets = [] if is_built_in else _targets(plan.rule, plan.algorithm.rule_choices)
    return {"modules": modules, "targets": targets}


def _difference(old: dict[str, Any], new: dict[str, Any]) -> str:
    for name, digest in new["modules"].items():
        if old["modules"].get(name, digest) != digest:
            return f"the environment's module {name}"
    same_count = len(old["targets"]) == len(new["targets"])
    if not (same_count and np.allclose(old["targets"], new["targets"], 1e-5, 0, equal_nan=True)):
        return "what the rule computes"
    return ""


def _modules_behind(env: str) -> list[str]:
    module, _, env_id = env.rpartition(":")
    entry_point = getattr(gymnasium.registry.get(env_id), "entry_point", None) or ""
    if isinstance(entry_point, str):
        return [module, entry_point.partition(":")[0]]
    return [module, getattr(entry_point, "func", entry_point).__module__]


def _add_module(name: str, digests: dict[str, str], imported: bool = False) -> None:
    """An installed package counts by its version, and the user's own code by all that it imports.

    Its comments and layout do not count.
    """
    spec, package = _spec_of(name), name.partition(".")[0]
    if spec is None or not spec.has_location:
        return
    file = str(spec.origin)
    if name in digests or package in ("dqv", "gymnasium", "gymnax", "ale_py"):
        return
    if not file.endswith(".py") or any(map(Path(file).is_relative_to, _library_folders())):
        if not imported:
            digests[package] = " ".join(map(metadata.version, _distributions().get(package, ())))
        return
    tree = ast.parse(Path(file).read_bytes())
    digests[name] = xxhash.xxh3_64_hexdigest(ast.unparse(tree).encode())
    for other in _imports(tree, spec.parent or ""):
        _add_module(other, digests, imported=True)


def _spec_of(name: str) -> ModuleSpec | None:
    """Without importing it: the environment may do that only when it steps."""
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None)
    if not (package := name.rpartition(".")[0]):
        return PathFinder.find_spec(name) if name else None
    folders = getattr(_spec_of(package), "submodule_search_locations", None)
    return PathFinder.find_spec(name, list(folders)) if folders else None


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package.rsplit(".", node.level - 1)[0] if node.level else None
            module = ".".join(filter(None, [base, node.module]))
            yield module
            yield from (f"{module}.{alias.name}" for alias in node.names)


@functools.cache
def _library_folders() -> list[str]:
    return [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]


_distributions = functools.cache(metadata.packages_distributions)


@functools.cache
def _targets(rule: Rule, num_actions: int) -> list[float]:
    """Sums over fixed random transitions. They follow any constant that the rule uses."""
    rng = np.random.RandomState(0)  # the one generator whose stream NumPy never changes

    def values(*shape: int) -> Any:
        normal = rng.normal(size=(*shape, _TRIALS, len(_SIZES))).astype(np.float32)
        return (normal * _SIZES).T

    def estimates() -> Estimates:
        by_action = [values(num_actions) for _ in range(3)]
        return Estimates(by_action[0], values(), by_action[1], by_action[2], values())

    trials = len(_SIZES), _TRIALS
    actions: Any = rng.randint(num_actions, size=trials)
    discounts: Any = rng.choice(np.array([0, 0.5, 0.99], np.float32), trials)
    transition = Transition(actions, values(), discounts)
    targets = jax.jit(jax.vmap(jax.vmap(rule)))(transition, estimates(), estimates())
    return [
        float(total)
        for x in jax.tree.leaves(targets)
        for total in np.exp(np.arcsinh(x)).sum(axis=1)
    ]
