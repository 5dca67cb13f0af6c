import csv
import json
from pathlib import Path

import pytest

import dqv
from dqv.reports.learning import first_reached
from dqv.runs.folder import SeedFolder
from dqv.settings import Config, Origin, Settings, presets

PONG, BOXING = "PongDeterministic-v4", "ALE/Boxing-v5"


def write_run(run, agent, env, scores, step=400, **settings):
    for seed, score in enumerate(scores):
        config = Config(agent=agent, env=env, seed=seed, **presets.AGENTS[agent] | settings)
        folder = SeedFolder.create(Path(run), Settings(config, Origin("vector", {}, {}, ())))
        if score is None:
            folder.failure_file.write_text("the loss diverged <script>")
            continue
        rows = [
            {
                "step": 100 * i,
                "episodes": 5 * i,
                "seconds": i,
                "charts/episodic_return": score * i / 4,
                "eval/mean_max_q": i,
            }
            for i in range(1, 5)
        ]
        folder.metrics_file.write_text(
            "".join(f"{json.dumps(row)}\n" for row in rows) + '{"step": 5'
        )
        values = {
            "mean_max_q": 3,
            "mean_v": 2,
            "discounted_return": 1,
            "measured_share": 0.25,
            "value_samples": [[1, 2], [3, 2]],
        }
        result = {"step": step, "weights": 7, "mean_return": score, "capped": 0, **values}
        folder.result_file.write_text(json.dumps(result))


def records(table):
    return [dict(zip(table.columns, row, strict=True)) for row in table.rows]


def test_tables_hold_numbers_worked_by_hand(tmp_path):
    write_run(tmp_path / "a", "dqn", PONG, [-3.05] * 5)
    write_run(tmp_path / "b", "dqv", PONG, [14.6] * 5)
    write_run(tmp_path / "c", "dqn", BOXING, [24.1] * 5)
    write_run(tmp_path / "d", "dqv", BOXING, [48.1] * 5)
    tables = dqv.report(tmp_path, out=tmp_path / "page.html")
    final = records(tables["final-scores"])
    assert [row["% of human"] for row in final] == pytest.approx([50, 100, 200, 400])
    assert [row["published"] for row in final] == [18.9, 21, 71.83, 78.66]
    assert [row["IQM"] for row in records(tables["aggregates"])] == pytest.approx([1.25, 2.5])
    gains = {row["environment"]: row["gain, %"] for row in records(tables["gain-by-game"])}
    assert gains == pytest.approx({PONG: 50, BOXING: 100})
    # All 50 pairs are won. The interval's lower end lies 1.96 deviations below 49.5 of 50.
    (row,) = records(tables["probability-of-improvement"])
    p = row.pop("95% low")
    variance = p * (1 - p) * (1 + 4 * ((1 - p) / (2 - p) + p / (1 + p))) / 50
    assert 0.99 - p == pytest.approx(1.96 * variance**0.5, 1e-3)
    assert list(row.values()) == ["dqv", "dqn", 1, 1, "better"]
    assert tables["values"].rows[0][3:] == [3, 2, 1, 2, 2, 2, 50, 25]
    page = (tmp_path / "page.html").read_text()
    assert "Too few seeds" not in page
    assert ('src="http' in page, 'href="http' in page) == (False, False)
    assert (tmp_path / "page-files/gain-by-game.pdf").read_bytes().startswith(b"%PDF")


def test_overestimation_has_an_interval_over_seeds(tmp_path):
    write_run(tmp_path, "dqn", "Env-v0", [0, 0])
    file = tmp_path / "seed-1/result.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"discounted_return": -3}))
    (row,) = records(dqv.report(tmp_path)["values"])
    # The errors are 2 and 6. Student's t with one degree of freedom is 12.706.
    interval = [row[name] for name in ("max Q − true", "95% low", "95% high")]
    assert interval == pytest.approx([4, 4 - 2 * 12.706, 4 + 2 * 12.706], abs=1e-3)


def test_a_published_score_goes_with_the_algorithm_and_not_its_name(tmp_path):
    write_run(tmp_path / "a", "dqv", PONG, [0], rule="mine:rule")
    write_run(tmp_path / "b", "dueling", "MinAtar/Breakout-v1", [0])
    write_run(tmp_path / "c", "dueling", "MinAtar/Breakout-v1", [0], rule="dqn")
    write_run(tmp_path / "d", "c51", "MinAtar/Breakout-v1", [0])
    final = records(dqv.report(tmp_path)["final-scores"])
    assert [row["published"] for row in final] == [None, None, 41.4, None]


def test_calibration_is_a_mean_over_seeds(tmp_path):
    write_run(tmp_path, "c51", "Env-v0", [0, 0])
    for seed, share in enumerate([0.5, 0.75]):
        file = tmp_path / f"seed-{seed}/result.json"
        calibration = {"calibration": [[0.25, 0.25], [0.5, share]]}
        file.write_text(json.dumps(json.loads(file.read_text()) | calibration))
    rows = dqv.report(tmp_path, out=tmp_path / "page.html")["calibration"].rows
    assert rows == [["Env-v0", "c51", 2, 25, 25], ["Env-v0", "c51", 2, 50, 62.5]]


def test_time_to_a_target_needs_ten_episodes_at_it(tmp_path):
    write_run(tmp_path, "dqn", "Env-v0", [40])  # five episodes each at 10, 20, 30 and 40
    (run,) = dqv.load_results(tmp_path).runs
    assert first_reached(run, 10) == [200, 10, 1]
    assert first_reached(run, 30) == [400, 20, 3]
    assert first_reached(run, 36) == [float("inf")] * 3


def test_different_settings_are_not_pooled_and_a_seed_counts_once(tmp_path):
    write_run(tmp_path / "a", "dqn", "Env-v0", [1, 2], gamma=0.5)
    write_run(tmp_path / "b", "dqn", "Env-v0", [3, 4], gamma=0.9)
    write_run(tmp_path / "c", "dqn", "Env-v0", [3, 4, 5], gamma=0.9)
    final = dqv.load_results(tmp_path, tmp_path / "a").final()["Env-v0"]
    assert {label: sorted(x) for label, x in final.items()} == {
        "dqn (gamma=0.5)": [1, 2],
        "dqn (gamma=0.9)": [3, 4, 5],
    }
    repeats = [row[-1] for row in dqv.report(tmp_path)["missing-runs"].rows]
    assert repeats == ["a repeat: c/seed-0", "a repeat: c/seed-1"]


def test_failures_and_few_seeds_show_and_users_text_stays_text(command):
    write_run("runs/a", "dqn", "=SUM(<b>$\\x$", [1, None, 2])
    assert command("report runs/a --out out/r.html")[:2] == (0, "out/r.html\n")
    page = Path("out/r.html").read_text()
    assert all(
        text in page for text in ["1 run(s) failed", "Too few seeds to tell", "&lt;script&gt;"]
    )
    assert ("<script>" in page, "<b>" in page) == (False, False)
    rows = list(
        csv.reader(Path("out/r-files/final-scores.csv").read_text("utf-8-sig").splitlines())
    )
    assert rows[1][:3] == ["'=SUM(<b>$\\x$", "dqn", "2"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("report nothing", "holds no run"),
        ("report a --out a/x.toml", "end in .html"),
        ("report a --baseline dqm", "Did you mean 'dqn'"),
    ],
)
def test_bad_input_is_refused(command, line, message):
    write_run("a", "dqn", "Env-v0", [1])
    code, _, error = command(line)
    assert (code, message in error) == (2, True)


def test_atari_runs_stand_beside_dopamines_agents_at_as_many_frames(tmp_path):
    for game, score in {"BattleZone": 24_150, "NameThisGame": 6_289, "Phoenix": 3_395}.items():
        write_run(tmp_path / game, "dqv", f"ALE/{game}-v5", [score], step=2_500_000)
    write_run(tmp_path / "between", "dqn", "PhoenixDeterministic-v4", [1], step=round(5e6 / 2**0.5))
    write_run(tmp_path / "short", "dqn", PONG, [1])
    tables = dqv.report(tmp_path, out=tmp_path / "page.html")
    by_game = {
        row["environment"]: row["Dopamine's dqn"] for row in records(tables["published-atari"])
    }
    assert PONG not in by_game
    assert by_game["ALE/Phoenix-v5"] == 4_228.9
    assert by_game["PhoenixDeterministic-v4"] == pytest.approx((4_228.9 + 5_176.7) / 2)
    index = {row["agent"]: round(row["Atari-3"]) for row in records(tables["atari-3"])}
    names = (
        "dqv",
        "Dopamine's dqn",
        "Dopamine's rainbow",
        "Dopamine's iqn",
        "Dopamine's iqn, impala",
    )
    assert [index[name] for name in names] == [59, 45, 67, 77, 112]
    assert "dqn" not in index
    assert "no sticky actions" in (tmp_path / "page.html").read_text()
