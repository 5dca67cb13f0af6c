import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import dqv
from dqv.envs.corridor import START, Corridor
from dqv.runs.folder import SeedFolder
from dqv.studies.cells import make_cells
from dqv.studies.study_file import builtin_studies, read_study
from dqv.studies.tuning import best_cells
from toys import SMALL

SETTINGS = "[settings]\ntotal_timesteps = 400\n" + "".join(
    f"{k} = {json.dumps(v)}\n" for k, v in SMALL.items()
)
HEAD = 'agents = ["dqn"]\nenvs = ["toys:Counter-v0"]\nseeds = [0, 1]\n'
CORRIDOR = 'task = "policy-evaluation"\nenvs = ["dqv/Corridor5-v0"]\nseeds = [0]\n'
RESULT = dict.fromkeys(
    ["seed", "step", "weights", "returns", "capped", "mean_max_q", "mean_v", "discounted_return"], 0
)


def results(out="out"):
    return {file: file.stat().st_mtime_ns for file in Path(out).glob("*/*/seed-*/result.json")}


def test_shards_reruns_changes_and_failures(command):
    Path("s.toml").write_text(HEAD + SETTINGS)
    code, out, _ = command("study s.toml --out out --dry-run")
    assert (code, "2 runs: roughly" in out, Path("out").exists()) == (0, True, False)
    assert "1 runs finished, 0 skipped" in command("study s.toml --out out --shard 1/2")[1]
    assert [file.parent.name for file in results()] == ["seed-1"]
    assert "1 runs finished, 1 skipped" in command("study s.toml --out out")[1]
    assert not list(Path("out").glob("**/checkpoint"))
    first = results()

    broken = (
        '[variants.broken]\nagent = "dqn"\nenv_kwargs = { poison_at = 9, poison = "exception" }\n'
    )
    Path("s.toml").write_text(f"keep_replay = true\n{HEAD}{SETTINGS}eval_eps = 1\n{broken}")
    code, out, _ = command("study s.toml --out out --workers 1")
    assert (code, "2 runs finished, 0 skipped, 2 failed" in out, "simulator broke" in out) == (
        1,
        True,
        True,
    )
    assert first.items() < results().items()
    assert len(list(Path("out").glob("*/dqn-*/*/checkpoint"))) == 2
    tables = dqv.report("out")
    assert [row[1:3] for row in tables["final-scores"].rows] == [["dqn", 2]]
    assert [row[1] for row in tables["missing-runs"].rows] == ["broken"] * 2


def test_the_best_grid_point_is_reported_on_fresh_seeds(command):
    # Acting at random scores 4 on average here, and the learned policy 5.
    grid = "[grid]\neval_eps = [1.0, 0.0]\n"
    settings = SETTINGS.replace("= 400", "= 3000").replace("episodes = 2", "episodes = 20")
    Path("s.toml").write_text(f"tuning_seeds = [9]\n{HEAD}{settings}{grid}")
    assert command("study s.toml --out out --workers 1")[0] == 0
    found = dqv.load_results("out")
    assert [(run.config.seed, run.config.eval_eps) for run in found.runs] == [(0, 0), (1, 0)]
    assert [(run.config.eval_eps, won) for run, won in found.tuning] == [(1, False), (0, True)]


def test_a_tie_in_tuning_goes_to_the_point_that_did_better_in_training(tmp_path):
    (file := tmp_path / "s.toml").write_text(f"{HEAD}[grid]\ngamma = [0.1, 0.2, 0.3]")
    cells = make_cells(read_study(file), tmp_path)
    for cell, score, in_training in zip(cells, [5, 5, 4], [1, 2, 3], strict=True):
        folder = SeedFolder.create(cell.folder, cell.plan.settings)
        folder.result_file.write_text(json.dumps(RESULT | {"mean_return": score}))
        folder.metrics_file.write_text(
            json.dumps({"step": 1, "charts/episodic_return": in_training}) + "\n"
        )
    assert [cell.point for cell in best_cells(cells, [0])] == [{"gamma": 0.2}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD.replace("agents", "agent"), "Did you mean 'agents'?"),
        (HEAD.replace("dqn", "dqm"), "Did you mean 'dqn'?"),
        (HEAD.replace("[0, 1]", "[0.5]"), "seed must be a whole number"),
        (HEAD.replace("toys:Counter-v0", "Pendulum-v1"), "continuous"),
        (f'{CORRIDOR}agents = ["rdq"]', "the rule rdq would do nothing"),
        (HEAD + "gamma = 0.5", "Settings go under [settings]"),
        (HEAD + "[settings]\ngama = 0.5", "Did you mean 'gamma'?"),
        (HEAD + "[grid]\ngamma = 0.5", "a list for each setting"),
        (HEAD + "[grid]\ngamma = [0.5, 2]", "gamma must be"),
        (HEAD + "tuning_seeds = [1]\n[grid]\ngamma = [0.5, 0.9]", "Use fresh ones"),
        (HEAD + "[variants.mine]\ngamma = 0.5", "Give [variants.mine] an agent"),
        (HEAD + '[variants.mine]\nagent = "dqn"\nrule = "toys:nothing"', "no function 'nothing'"),
        (HEAD + "[env_settings.Other-v0]\ngamma = 0.5", "unknown environment in env_settings"),
    ],
)
def test_a_bad_file_is_refused_before_any_run(command, text, message):
    Path("s.toml").write_text(text)
    code, _, error = command("study s.toml --out out")
    assert (code, Path("out").exists()) == (2, False)
    assert message in error


def test_settings_layer_from_shared_to_environment_to_variant(tmp_path):
    (file := tmp_path / "s.toml").write_text(
        f'{HEAD}[settings]\ngamma = 0.1\ntau = 0.1\n[env_settings."toys:Counter-v0"]\ntau = 0.2\n'
        'n_steps = 2\n[variants.x]\nagent = "dqv"\nn_steps = 3\n'
    )
    settings = [settings for *_, settings in read_study(file).combinations()]
    assert settings == [
        {"agent": "dqn", "gamma": 0.1, "tau": 0.2, "n_steps": 2},
        {"agent": "dqv", "gamma": 0.1, "tau": 0.2, "n_steps": 3},
    ]


@pytest.mark.parametrize("name", builtin_studies())
def test_built_in_studies_name_real_things_at_both_sizes(name):
    from dqv.envs.atari import atari_ids
    from dqv.studies.cells import make_cells

    assert name == "corridor" or set(read_study(name).envs) <= set(atari_ids())
    small = read_study(name, "small")
    assert len(make_cells(small, Path())) == len(small.agents) * len(small.envs)


def test_the_corridors_exact_q_matches_its_steps():
    env = gymnasium.make("dqv/Corridor10-v0")
    q, (state, _), rewards = env.unwrapped.exact_q(0.99), env.reset(), []
    while not rewards or not rewards[-1]:
        state, reward, terminated, *_ = env.step(q[state].argmax())
        rewards.append(reward)
    assert (len(rewards), rewards[-1], terminated) == (68, 1, True)
    assert q[START, 0] == pytest.approx(0.99**67, rel=2e-3)
    assert q[START, 1] == 0.2
    corridor = Corridor(10)
    onward = (corridor.policy(0.99) * q).sum(axis=1)[corridor.successors]
    np.testing.assert_allclose(q, corridor.rewards + 0.99 * ~corridor.ends * onward)


@pytest.mark.optimized
def test_policy_evaluation_converges_to_the_exact_q(command):
    Path("s.toml").write_text(
        f'{CORRIDOR}agents = ["dueling"]\n'
        "[settings]\ntotal_timesteps = 30000\nlog_interval = 500\ngamma = 0.9\n"
        "learning_rate_decay_steps = 0\n"
    )
    assert command("study s.toml --out out")[0] == 0
    (run,) = dqv.load_results("out").runs
    errors = run.curve("eval/squared_error")[1]
    assert errors[-1] < errors[0] / 100
    assert dqv.report("out", out="r.html")["squared-error"].rows[0][-1] == errors[-1]

    assert run.metrics["step"].tolist() == list(range(0, 30_001, 500))

    (run.path / "model.safetensors").unlink()
    (run.path / "result.json").rename(run.path / "failure.txt")
    assert "1 runs finished, 0 skipped, 0 failed" in command("study s.toml --out out")[1]
