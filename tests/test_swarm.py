"""`swarm` and `export`, with real processes."""

import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import accuracy
import pandas as pd
import pytest
from processes import document, error_line, is_running, output, p2pgrid, started, state_of
from testbed import ask, eventually

CONFIGS = Path(__file__).parent.parent / "configs"

AWKWARD = """\
time,station,no2,pm10,"a ""b"" c",note
1969-12-31T23:59:59.500000Z,'=1+1,0.1,-3.0,007,'-x
2024-01-01T00:00:00Z,../up,1e-07,,,"one, two"
2024-01-01T00:00:00Z,BL0,12.345678901234567,20.0,,
2024-01-01T00:00:00Z,BL0,12.345678901234567,20.0,,
2024-01-01T00:00:00Z,bl0,,,,
2024-01-01T00:00:00.000001Z,gateway-1,80.0,90.0,,Zoë's
"""


def test_the_default_swarm_says_what_it_played_and_where_it_is(tmp_path):
    text = output("swarm", cwd=tmp_path)
    (warehouse,) = tmp_path.glob("grids/*/warehouse.db")
    assert "synthetic day" in text
    assert "540 points, gathered by 12 nodes" in text
    assert "sampled 223,200 rows and stored 223,200" in text
    assert f"Warehouse: {warehouse}" in text
    for log in tmp_path.glob("grids/*/nodes/*/agent.log"):
        assert json.loads(log.read_text().splitlines()[-1])["event"] == "stopped"


def test_awkward_rows_come_back_unchanged_and_a_second_run_adds_none(tmp_path):
    data, grid = tmp_path / "in.csv", tmp_path / "grid"
    data.write_text(AWKWARD)
    for k in (3, 2):
        outcome = document("swarm", "--data", data, "--dir", grid, "--k", k, "--gateways", 2)
        assert (outcome["sampled"], outcome["stored"], outcome["synthetic"]) == (6, 6, False)
        assert [len(agent["clouds"]) for agent in outcome["agents"]] == [k] * 7
        assert output("export", grid) == AWKWARD
    assert sorted(path.name for path in tmp_path.iterdir()) == ["grid", "in.csv"]
    assert document("export", grid, "-o", tmp_path / "out.parquet")["rows"] == 6
    assert output("export", tmp_path / "out.parquet") == AWKWARD
    data.write_text(AWKWARD.replace("80.0", "81.0"))
    refused = p2pgrid("swarm", "--data", data, "--dir", grid)
    assert refused.returncode == 1
    assert "holds a swarm of other data" in refused.stderr.splitlines()[-1]
    warehouse = grid / "warehouse.db"
    assert "is the source itself" in error_line("export", warehouse, "-o", warehouse)


def test_the_papers_method_runs_to_its_end(tmp_path):
    outcome = document(
        "swarm", "--dir", tmp_path, "--method", "paper", "--iens", 3, "--window", "5h"
    )
    assert outcome["stored"] == 223_200
    assert {(w["method"], w["nodes_covered"]) for w in outcome["windows"]} == {("paper", 4)}
    assert all(agent["clouds"] for agent in outcome["agents"] if agent["role"] == "static")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--k", 0], "clouds.k cannot be 0"),
        (["--window", "soon"], "clouds.window cannot be 'soon'"),
        (["--features", "no2,pm10"], "has no numbers for 'pm10'. It has them for: lat, lon, no,"),
        (["--features", "no2,"], "has no numbers for ''"),
        (["--data", "missing.csv"], "missing.csv: No such file"),
        (["missing.toml"], "missing.toml: No such file"),
    ],
)
def test_a_wrong_option_gets_one_line_and_makes_nothing(tmp_path, options, expected):
    assert expected in error_line("swarm", "--dir", tmp_path / "grid", *options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("module", "arguments"),
    [("pandas", "swarm --data in.csv"), ("matplotlib", "gusto g.toml --simulate 1 --plot fit.png")],
)
def test_a_missing_extra_prints_the_install_line(tmp_path, module, arguments):
    code = f"import sys; sys.modules['{module}'] = None; from p2pgrid.cli import main; main()"
    command = [sys.executable, "-c", code, *arguments.split()]
    finished = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=60)
    assert finished.stderr.endswith(f"{sys.executable} -m pip install 'p2pgrid[analysis]'\n")


def agent_pids(grid, count=19):
    def running():
        pids = {folder.name: ask(folder).get("pid") for folder in grid.glob("nodes/[!.]*")}
        return len(pids) == count and all(pids.values()) and pids

    return eventually(running)


def test_killed_agents_are_restarted_and_nothing_is_lost_or_repeated(tmp_path):
    with started("swarm", "--dir", tmp_path, "--duration", 8, "--json") as swarm:
        for name in ("synthetic-road-A6", "gateway-1", "synthetic-school-B7", "synthetic-bus-1"):
            before = ask(tmp_path / "nodes/synthetic-homes-A1").get("sampled", 0)
            eventually(
                lambda n=before: ask(tmp_path / "nodes/synthetic-homes-A1").get("sampled", 0) > n
            )
            os.kill(agent_pids(tmp_path)[name], signal.SIGKILL)
        outcome = json.loads(swarm.communicate(timeout=120)[0])
    assert (outcome["restarts"], outcome["sampled"], outcome["stored"]) == (4, 223_200, 223_200)
    assert [window["points"] for window in outcome["windows"]] == [540] * 20
    output("export", tmp_path, "-o", tmp_path / "out.csv")
    assert not pd.read_csv(tmp_path / "out.csv").duplicated(["time", "station"]).any()


@pytest.mark.parametrize(
    "stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda s: s.name
)
def test_no_agent_outlives_the_swarm_even_a_frozen_one(tmp_path, stop):
    with started("swarm", "--dir", tmp_path, "--duration", 80) as swarm:
        pids = agent_pids(tmp_path)
        os.kill(frozen := pids["synthetic-road-A6"], signal.SIGSTOP)
        eventually(lambda: state_of(frozen) == "T")
        swarm.send_signal(stop)
        assert swarm.wait(30) == (-9 if stop == signal.SIGKILL else 130)
    eventually(lambda: not any(map(is_running, pids.values())), within_s=10)
    assert document("swarm", "--dir", tmp_path)["stored"] == 223_200


def test_a_swarm_that_stays_can_be_inspected(tmp_path):
    with started("swarm", "--dir", tmp_path, "--stay", "--json") as swarm:
        outcome = json.loads(swarm.stdout.readline())
        node = tmp_path / "nodes/synthetic-homes-A1"
        assert document("clouds", node)["clouds"] == outcome["agents"][0]["clouds"]
        assert [peer["state"] for peer in document("peers", node)["peers"]] == ["alive"] * 18
        lat, lon = ask(tmp_path / "nodes/synthetic-gasworks-D1")["position"]
        answer = document("now", node, "--near", f"{lat},{lon}", "--within", 200)
        assert [n["name"] for n in answer["nodes"]] == [
            "synthetic-gasworks-D1",
            "synthetic-gasworks-D2",
        ]
        assert answer["quantities"]["so2"]["count"] == 30
        assert "a swarm is already running" in error_line("swarm", "--dir", tmp_path)
        swarm.send_signal(signal.SIGINT)
        assert swarm.wait(30) == 0


def test_the_140_sensor_day_recovers_the_planted_patterns(tmp_path):
    outcome = document("swarm", CONFIGS / "east-london-140.toml", "--dir", tmp_path)
    assert outcome["sampled"] == outcome["stored"] == 84_000
    assert [window["points"] for window in outcome["windows"]] == [4200] * 20
    # With zones, only the warehouse knows which nodes lie in a cloud.
    latest = [cloud | {"nodes": None} for cloud in outcome["windows"][-1]["clouds"]]
    assert all(agent["clouds"] == latest for agent in outcome["agents"])
    names = [agent["name"] for agent in outcome["agents"]]

    day = pd.read_csv(io.StringIO(output("export", tmp_path)))

    def cloud_of(time, *places):
        """The levels of the cloud that has all of these places' nodes, and no other place's."""
        (window,) = (w for w in outcome["windows"] if w["start"][11:16] == time)
        planted = {name for name in names if name.split("-")[1] in places}
        (cloud,) = (cloud for cloud in window["clouds"] if planted <= set(cloud["nodes"]))
        assert all("-homes-" in name for name in set(cloud["nodes"]) - planted)
        # Homes next to a source breathe its air too. A central k-means says which they are.
        rows = day[(day.time >= window["start"]) & (day.time < window["end"])]
        points = rows[outcome["features"]].to_numpy() / outcome["scale"]
        labels = accuracy.distances(points, accuracy.central_kmeans(points)).argmin(axis=1)
        central = pd.Series(labels).groupby(rows.station.to_numpy()).agg(lambda x: x.mode()[0])
        assert cloud["nodes"] == sorted(central.index[central == central[min(planted)]])
        return " ".join(cloud["levels"][feature] for feature in ("no", "no2", "o3", "so2"))

    # The rows of the paper's Table 2 that it ties to a place.
    assert cloud_of("09:00", "road", "eastroad") == "High Middle Low High"
    assert cloud_of("09:00", "school") == "High Low Low Low"
    assert cloud_of("15:30", "school") == "Low High High Middle"
    assert cloud_of("15:30", "gasworks") == "Low Low Low High"
    assert cloud_of("17:00", "road") == "Middle High High Middle"
    assert cloud_of("17:00", "gasworks", "hospital", "eastroad") == "Low Middle Middle High"


@pytest.mark.parametrize("rows", ["complete", "all"])
@pytest.mark.parametrize("network", accuracy.NETWORKS)
def test_real_data_is_clustered_as_if_centrally_and_stored_exactly(
    real_data, tmp_path, network, rows
):
    """A slice of scripts/accuracy.py."""
    features, scores = accuracy.NETWORKS[network][1], []
    for name, table in accuracy.periods(real_data, network, 3):
        (tmp_path / name).mkdir()
        played = table.dropna(subset=features) if rows == "complete" else table
        scores.append(accuracy.score(played, features, tmp_path / name))
    assert sum(score.apmm for score in scores) / 3 >= 99
    assert all(s.cost_ratio <= 1.002 and s.agree and s.stored_exactly for s in scores), scores


def test_a_real_drive_through_bangalore_is_replayed_by_a_mobile_node(real_data, tmp_path):
    raw = pd.read_csv(real_data / "mobile/bangalore_2019-09-25_1hz.csv")
    times = pd.to_datetime(raw["date(LT)"]).dt.tz_localize("Asia/Kolkata").dt.tz_convert("UTC")
    columns = {"Latitude": "lat", "Longitude": "lon", "DT8530_PM2.5 (ug/m3)": "pm25"}
    drive = (
        raw[list(columns)].rename(columns=columns).astype(float).assign(time=times, station="car")
    )
    # Three roadside nodes along the way, which have no readings of their own to add.
    stops = drive.iloc[[0, 1500, 2999]].assign(
        station=["start", "middle", "end"], pm25=float("nan")
    )
    pd.concat([drive, stops]).to_parquet(tmp_path / "in.parquet", index=False)
    grid = tmp_path / "grid"
    outcome = document("swarm", "--data", tmp_path / "in.parquet", "--dir", grid, "--duration", 8)
    assert {agent["name"]: agent["role"] for agent in outcome["agents"]}["car"] == "mobile"
    (window,) = outcome["windows"]
    assert window["points"] == 3000
    assert sum(c["count"] * c["centre"][0] for c in window["clouds"]) / 3000 == pytest.approx(
        240.557, abs=0.001
    )
    log = [json.loads(line) for line in (grid / "nodes/car/agent.log").read_text().splitlines()]
    assert {"start", "middle", "end"} <= {
        e["peer"] for e in log if e["event"] == "uploading through"
    }
    output("export", grid, "-o", tmp_path / "out.parquet")
    assert accuracy.same_rows(pd.concat([drive, stops]), pd.read_parquet(tmp_path / "out.parquet"))
