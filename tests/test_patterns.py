"""`patterns`, and the whole round from a new cloud to its name. All data here is synthetic."""

import json
import sys

import numpy as np
import pandas as pd
import pytest
import trio
from processes import document, enrol, error_line, output, started
from testbed import ask, eventually

from p2pgrid import analysis
from p2pgrid.agent import patterns as agent
from p2pgrid.analysis import frames, recurring
from p2pgrid.analysis.occasions import Occasions, grid_wide, in_words
from p2pgrid.mining.patterns import NEW, founders, match
from p2pgrid.model.errors import UserError
from p2pgrid.model.settings import PatternSettings
from p2pgrid.model.times import HOUR_US
from p2pgrid.protocol import catalogue
from p2pgrid.warehouse.reader import reading

HOURS = pd.date_range("2024-01-01", periods=6 * 168, freq="h", tz="UTC")
IS_RUSH = (HOURS.day_of_week < 5) & HOURS.hour.isin([7, 8, 9])


def test_later_clouds_never_change_the_founders_and_each_founder_is_its_own_kind(seed):
    centres, slots = np.random.default_rng(seed).lognormal(size=(600, 2)), np.arange(600) // 3
    early, late = (founders(centres[:n], slots[:n], 0.4, 3) for n in (200, 600))
    assert set() < set(early) < set(late)
    assert match(centres[late], centres[late], 0.4).tolist() == list(range(len(late)))


def test_a_cloud_matches_on_the_features_that_it_has_if_the_pattern_has_them():
    examples = np.array([[np.nan, 1.0], [3.0, 0.1]])
    centres = np.array([[np.nan, 1.5], [np.nan, 1.7], [5.0, 1.0], [np.nan, 0.1], [4.3, 0.2]])
    assert match(centres, examples, 0.4).tolist() == [0, NEW, NEW, 1, 1]


def test_episodes_at_random_are_seldom_given_a_time_or_a_companion():
    rng, claims = np.random.default_rng(0), 0
    for _ in range(40):
        smooth = np.convolve(rng.normal(size=len(HOURS)), np.ones(12), "same")
        series = pd.DataFrame({"ws": smooth, "volts": 0.1}, HOURS)
        occasions = Occasions(HOURS.as_unit("us").asi8, HOUR_US, "UTC", series)
        had = np.convolve(rng.random(len(HOURS)) < 0.02, np.ones(5), "same") > 0
        when = occasions.when(had)
        claims += bool(when["hours"] or when["weekdays"] or occasions.companions(had))
    assert claims <= 2


def test_the_clock_may_be_an_offset():
    occasions = Occasions(HOURS.as_unit("us").asi8, HOUR_US, "UTC+1", pd.DataFrame())
    assert occasions.when(IS_RUSH)["hours"] == [8, 9, 10]


def test_a_counter_that_is_down_is_not_a_quiet_road():
    rows = {"time": HOURS[[0, 0, 1]], "station": ["lane", "road", "lane"], "cars": [10, 1000, 10]}
    assert grid_wide(pd.DataFrame(rows))["cars"].nunique() == 1


def test_spans_run_past_midnight_and_sunday():
    assert in_words([0, 7, 8, 23], ["Mon", "Wed", "Sun"]) == "Wed, Sun-Mon 07-09h, 23-01h"


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    """A road with a rush hour, and a yard that is dusty in a north wind."""
    folder, rng = tmp_path_factory.mktemp("town"), np.random.default_rng(1)
    is_north = np.repeat(rng.random(len(HOURS) // 4) < 0.15, 4)

    def station(name, **columns):
        noisy = {key: x * rng.uniform(0.97, 1.03, len(HOURS)) for key, x in columns.items()}
        return pd.DataFrame({"time": HOURS, "station": name, **noisy})

    road = station("road", no2=np.where(IS_RUSH, 120, 15), pm10=12)
    yard = station("yard", no2=15, pm10=np.where(is_north, 150, 12))
    pd.concat([road, yard]).to_parquet(folder / "air.parquet")
    mast = station("mast", traffic=np.where(IS_RUSH, 900, 200), temp=10)
    mast["wd"] = (np.where(is_north, 0, 220) + rng.uniform(-20, 20, len(HOURS))) % 360
    mast.to_parquet(folder / "mast.parquet")
    output("swarm", "--data", folder / "air.parquet", "--window", "1h", "--dir", folder / "grid")
    output("import", folder / "mast.parquet", "--warehouse", folder / "grid")
    return folder


def test_recurring_clouds_come_with_their_times_places_and_causes(town, tmp_path):
    found = document("patterns", town / "grid", "-o", tmp_path / "out.csv")
    clouds = {cloud["name"].rpartition("-")[0]: cloud for cloud in found["clouds"]}
    assert (len(found["clouds"]), set(clouds)) == (3, {"low-no2", "high-no2", "high-pm10"})
    rush, dust = clouds["high-no2"], clouds["high-pm10"]
    assert (rush["name"], rush["windows"], rush["episodes"]) == ("high-no2-20240101", 90, 30)
    assert "most often Mon-Fri 07-10h UTC; at road; with traffic" in rush["recurs"]
    assert [one["series"] for one in rush["with"]] == ["traffic"]
    assert (dust["hours"], dust["weekdays"], dust["nodes"]) == ([], [], {"yard": 1})
    (wind,) = dust["with"]
    assert (wind["series"], abs((wind["during"] + 180) % 360 - 180) < 5) == ("wd", True)
    assert len(pd.read_csv(tmp_path / "out.csv")) == len(found["baselines"]) == 6 * 168
    assert rush["recurs"] in output("patterns", town / "grid")
    later = analysis.patterns(town / "grid", start="2024-01-29", clock="Asia/Tokyo").clouds
    assert later.set_index("name").loc[rush["name"], ["windows", "hours"]].tolist() == [
        30,
        [16, 17, 18],
    ]
    published = json.loads(output("mine", town / "grid/nodes/gateway-1"))[2]
    assert {(name, note) for name, _, note in published} == {
        (cloud["name"], cloud["recurs"]) for cloud in found["clouds"]
    }


def test_a_gateway_publishes_the_latest_seen_and_details_only_recent_windows(
    where, tmp_path, monkeypatch
):
    hours = np.arange(12)
    rows = {
        "time": HOURS[:12],
        "station": "road",
        "no2": np.select([hours < 4, hours < 8], [9, 90], 300),
    }
    pd.DataFrame(rows).to_csv(tmp_path / "in.csv", index=False)
    (tmp_path / "swarm.toml").write_text(f'data = "in.csv"\nwarehouse = "{where}"')
    output("swarm", tmp_path / "swarm.toml", "--window", "1h", "--dir", tmp_path / "grid")
    monkeypatch.setattr(recurring, "_DETAILED_WINDOWS", 4)
    monkeypatch.setattr(catalogue, "MAX_PATTERNS", 2)
    with reading(where) as warehouse:
        (basis,) = warehouse.bases()
    found = recurring.publishable(frames.opened(where), basis, PatternSettings())
    assert [(pattern.name, pattern.note) for pattern in found.patterns] == [
        ("high-no2-20240101", "in 33% of windows"),
        ("high-no2-20240101.2", "in 33% of windows; at road"),
    ]
    next_week_us = HOURS[168].value // 1000
    usual = [found.usual_at(next_week_us + hour * HOUR_US)["no2"] for hour in (0, 5, 11, 12)]
    assert usual == [9, 90, 300, None]


def test_a_file_has_baselines_and_says_that_it_has_no_windows(town):
    found = analysis.patterns(town / "air.parquet", stations=["road"])
    no2 = found.baselines.query("quantity == 'no2'").set_index(["weekday", "hour"])
    assert set(no2["hours"]) == {6}
    medians = no2.loc[[("Mon", 6), ("Mon", 7), ("Sat", 7)], "median"].tolist()
    assert medians == pytest.approx([15, 120, 15], rel=0.03)
    assert found.clouds.empty
    assert "has no stored windows" in output("patterns", town / "air.parquet")
    assert "No cloud recurs" in analysis.patterns(town / "grid", start="2030-01-01").note
    assert "is no zone" in error_line("patterns", town / "grid", "--clock", "Mars")
    assert "tolerance cannot be 0.0" in error_line("patterns", town / "grid", "--tolerance", 0)


async def test_a_mining_that_overruns_is_ended(tmp_path, monkeypatch):
    slow = tmp_path / "slow"
    slow.write_text("#!/bin/sh\nexec sleep 20\n")
    slow.chmod(0o700)
    monkeypatch.setattr(sys, "executable", str(slow))
    began = trio.current_time()
    with pytest.raises(UserError, match="took over 1 s"):
        await agent.mine(tmp_path, 1)
    assert trio.current_time() - began < 10


def test_a_gateway_without_the_extra_says_so(grid, tmp_path, monkeypatch):
    settings = grid / "grid.toml"
    settings.write_text(settings.read_text().replace("gap_s = 600.0", "gap_s = 1"))
    gateway = enrol(grid, "hub", "--role", "gateway")
    (tmp_path / "pandas.py").write_text("raise ModuleNotFoundError(name='pandas')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    with started("run", gateway):
        # For its first moment, a daemon also says that it has no time of day.
        eventually(lambda: "patterns" in str(ask(gateway).get("problems")))
        (problem,) = ask(gateway)["problems"]
    assert problem.startswith("patterns are not mined: analysis needs pandas")
    assert problem.endswith("pip install 'p2pgrid[analysis]'")


@pytest.mark.alone
def test_a_plume_not_seen_before_is_new_then_mined_and_known_when_it_returns(tmp_path):
    """Two days play in 12 s. The plume lasts from hour 20 to 32, and is back for the last hour."""
    times, hour = pd.date_range("2024-03-01", periods=48, freq="h", tz="UTC"), np.arange(48)
    plume = np.where((hour >= 20) & (hour < 32) | (hour == 47), 200, 5)
    levels = {"works": plume, "park": 4, "school": 6}
    rows = [{"time": times, "station": name, "no2": 15, "so2": x} for name, x in levels.items()]
    pd.concat(map(pd.DataFrame, rows)).to_csv(tmp_path / "synthetic.csv", index=False)
    (tmp_path / "swarm.toml").write_text(
        'data = "synthetic.csv"\nduration_s = 12\n[clouds]\nk = 2\nwindow = "1h"\n'
        "[gossip]\nprobe_interval_s = 0.5\npoll_interval_s = 0.02\ndelivery_interval_s = 0.1\n"
        "[patterns]\ngap_s = 1"
    )
    grid, name = tmp_path / "grid", "high-so2-20240301"
    park = grid / "nodes/park"

    def plume_in_the_air():
        window = ask(park, "clouds")
        is_there = window.get("clouds") and window["clouds"][-1]["levels"]["so2"] == "High"
        return is_there and window["patterns"][-1] | {"start": window["start"]}

    with started("swarm", tmp_path / "swarm.toml", "--dir", grid, "--stay") as swarm:
        first = eventually(plume_in_the_air)
        assert (first["new"], first["pattern"]) == (True, None)
        back = {"start": "2024-03-02T23:00:00Z", "new": False, "pattern": name}
        eventually(lambda: back.items() <= (plume_in_the_air() or {}).items())
        assert "at works" in next(
            line for line in output("clouds", park).splitlines() if name in line
        )
        swarm.terminate()
        swarm.wait(20)
    log = map(json.loads, (grid / "nodes/gateway-1/agent.log").read_text().splitlines())
    assert "new cloud" in [entry["reason"] for entry in log if entry["event"] == "mined"]
    with started("run", park):
        assert eventually(lambda: ask(park, "clouds").get("catalogue"))["patterns"] == 2
