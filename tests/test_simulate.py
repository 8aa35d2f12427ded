"""`p2pgrid simulate`, and slices of the scripts that run it at length."""

import os
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import accuracy
import faults
import msgspec
import numpy as np
import pandas as pd
import pytest
import scale
import table1
from processes import document, error_line, output
from testbed import P2PGRID

from p2pgrid.model.errors import UserError
from p2pgrid.scenario.config import load
from p2pgrid.sim.config import SimConfig
from p2pgrid.sim.running import simulate

CONFIGS = Path(__file__).parents[1] / "configs"
STREET = "station,lat,lon\na,51.500,0\nb,51.502,0\nc,51.504,0\nd,51.506,0\n"


def run(tmp_path, **config):
    """Four sensors 222 m apart, live for three windows of two minutes."""
    (tmp_path / "street.csv").write_text(STREET)
    plan = {"stations": str(tmp_path / "street.csv"), "live": True, "duration_s": 360}
    return simulate(msgspec.convert(plan | {"clouds": {"window": "2m"}} | config, SimConfig))


def agent(outcome, name):
    return next(agent for agent in outcome["agents"] if agent["name"] == name)


def test_the_same_seed_gives_the_same_bytes_and_another_does_not(tmp_path):
    config = tmp_path / "plan.toml"
    config.write_text(
        'live = true\nduration_s = 70\nclouds.window = "1m"\nscenario = {sensors = 40, buses = 1}\n'
        "network = {loss = 0.1, clock_skew_s = 1}\n"
        'faults = [{type = "crash", share = 0.05, at_s = 62}]'
    )
    plots = [tmp_path / f"{number}.svg" for number in range(3)]
    runs = [
        subprocess.Popen(
            [*P2PGRID, "simulate", config, "--json", "--seed", seed, "--plot", plot],
            env=os.environ | {"PYTHONHASHSEED": hash_seed},
            stdout=subprocess.PIPE,
        )
        for seed, hash_seed, plot in zip("778", "121", plots, strict=True)
    ]
    first, again, other = (run.communicate(timeout=120)[0] for run in runs)
    assert first == again != other
    assert plots[0].read_bytes() == plots[1].read_bytes() != plots[2].read_bytes()


def test_a_file_is_played_as_a_swarm_plays_it_and_scored_as_scikit_learn_does(tmp_path, real_data):
    features = ["no2", "pm10"]
    table = next(accuracy.periods(real_data, "london_laqn", 1))[1].dropna(subset=features)
    table.to_parquet(tmp_path / "in.parquet")
    for method in ("waves", "paper"):
        outcome = document(
            *("simulate", "--data", tmp_path / "in.parquet", "--features", "no2,PM10", "--iens", 1),
            *("--method", method, "--dir", tmp_path / method),
        )
        centres = {
            a["station"]: np.array([cloud["centre"] for cloud in a["clouds"]]) / outcome["scale"]
            for a in outcome["agents"]
            if a["role"] == "static"
        }
        points = table[features].to_numpy() / outcome["scale"]
        apmm, cost_ratio = accuracy.compare(points, table["station"].to_numpy(), centres)
        assert outcome["apmm"] == pytest.approx(apmm, abs=1)
        assert outcome["cost_ratio"] == pytest.approx(cost_ratio, rel=0.001)
        assert (outcome["apmm"] > 99) == outcome["agreed"] == (method == "waves")
        assert (outcome["sampled"], outcome["stored"]) == (len(table), len(table))
    output("export", tmp_path / "waves", "-o", tmp_path / "out.parquet")
    assert accuracy.same_rows(table, pd.read_parquet(tmp_path / "out.parquet"))
    with closing(sqlite3.connect(tmp_path / "waves/warehouse.db")) as db:
        assert db.execute("SELECT count(*) FROM cloud_nodes").fetchone() == (len(centres),)
    assert "exists already" in error_line("simulate", "--dir", tmp_path / "waves")


def test_the_example_plan_settles_and_is_drawn(tmp_path):
    text = output(
        "simulate", CONFIGS / "city.toml", "--duration", 700, "--plot", tmp_path / "a.png"
    )
    assert "Against central k-means" in text
    assert "Did not settle" not in text
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_delay_and_hops_show_in_the_delivery_delay(tmp_path):
    chain = [["gateway-1", "A"], ["a", "b"], ["b", "c"], ["c", "d"]]
    direct, slow, relayed = (
        run(tmp_path, network=network)
        for network in ({}, {"delay_s": 0.2}, {"topology": "links", "links": chain})
    )
    medians = [outcome["delivery_s"]["median"] for outcome in (direct, slow)]
    assert medians == pytest.approx([1.13, 1.23], abs=0.03)  # After a second of gathering.
    assert 1.4 < relayed["delivery_s"]["most"] < 3
    assert agent(relayed, "b")["bytes_by_kind"]["relaying"] > 0
    assert [outcome["stored"] for outcome in (direct, slow, relayed)] == [24] * 3
    steady = direct["traffic"]["steady"]
    assert steady["seconds"] == 120
    assert steady["static"]["bytes_per_day"] == pytest.approx(720 * steady["static"]["bytes"], 1e-3)


def test_a_thin_link_slows_a_backlog(tmp_path):
    plan = {"live": False, "duration_s": 0, "clouds": {"window": "all"}}
    wide, thin = (run(tmp_path, **plan, network=n) for n in ({}, {"bandwidth_kbit_s": 16}))
    assert thin["stored"] == wide["stored"] == 2400
    assert thin["delivery_s"]["median"] > wide["delivery_s"]["median"] + 0.5


def test_a_node_out_of_radio_range_is_named_and_its_readings_wait(tmp_path):
    network = {"topology": "radio", "gateway_positions": [[51.499, 0]]}
    assert run(tmp_path, network=network | {"range_m": 250})["unsettled"] == []
    outcome = run(tmp_path, network=network | {"range_m": 200})
    assert (outcome["sampled"], outcome["stored"], outcome["agreed"]) == (24, 6, False)
    assert "b, c, d had not delivered everything" in outcome["unsettled"]


def test_a_vehicle_that_drives_out_of_range_delivers_when_it_is_back(tmp_path):
    van = {"name": "van", "route": [[51.5, 0], [51.5, 0.026]], "speed_kmh": 36}
    outcome = run(tmp_path, network={"topology": "radio", "range_m": 250}, vehicles=[van])
    assert outcome["stored"] == outcome["sampled"] == 24 + 360
    assert 250 < outcome["delivery_s"]["most"] < 340
    assert outcome["synthetic"]


def test_a_live_node_misses_readings_while_it_is_down(tmp_path):
    crash = {"type": "crash", "nodes": ["b"], "at_s": 100}
    gone, back = (run(tmp_path, faults=[crash | more]) for more in ({}, {"for_s": 120}))
    assert (gone["sampled"], agent(gone, "b")["running"], gone["restarts"]) == (20, False, 0)
    assert (gone["unsampled"], back["unsampled"]) == (4, 2)
    assert [window["nodes_covered"] for window in gone["windows"]] == [3, 3, 3]
    assert (back["stored"], back["restarts"], back["unsettled"]) == (22, 1, [])
    assert [window["points"] for window in back["windows"]] == [8, 6, 8]


def test_a_partition_and_a_slow_clock_delay_agreement(tmp_path):
    calm = run(tmp_path)["windows"][0]["agree_s"]
    for fault in ({"type": "partition"}, {"type": "clock", "by_s": -50}):
        outcome = run(tmp_path, faults=[fault | {"nodes": ["a"], "at_s": 110, "for_s": 50}])
        assert calm < 5 < 39 < outcome["windows"][0]["agree_s"]
        assert outcome["agreed"]


def test_a_clock_that_runs_ahead_for_a_moment_costs_only_the_readings_that_it_stamped(tmp_path):
    jump = {"type": "clock", "nodes": ["a"], "by_s": 86_400, "at_s": 10, "for_s": 40}
    outcome = run(tmp_path, faults=[jump])
    assert [window["points"] for window in outcome["windows"]] == [8, 8, 8]


def test_a_slow_link_costs_little_more_than_a_fast_one(tmp_path):
    fast, slow = (run(tmp_path, network={"delay_s": delay_s}) for delay_s in (0.1, 0.6))
    assert slow["unsettled"] == []
    assert (
        slow["traffic"]["steady"]["static"]["bytes"]
        < 1.3 * fast["traffic"]["steady"]["static"]["bytes"]
    )


def test_gateways_share_the_load_and_one_takes_over(tmp_path):
    crash = {"type": "crash", "nodes": ["gateway-1"], "at_s": 150}
    plan = {"stations": None, "scenario": {"sensors": 20, "buses": 0}, "gateways": 2}
    first, second = run(tmp_path, **plan, faults=[crash])["gateways"]
    assert 0 < first["rows"] < second["rows"] == 120 - first["rows"]
    assert (first["senders"], second["senders"]) == (0, 20)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ('[network]\ntopology = "mesh"', "network.topology cannot be 'mesh'. Who can talk"),
        ("[network]\nloss = 10", "network.loss cannot be 10. A share of messages, from 0 to 1"),
        ("[network]\nrange_m = 300", 'range_m and topology = "radio" go together'),
        ("[network]\ngateway_positions = [[1, 1], [2, 2]]", "must have 1, one a gateway"),
        ('[network]\ntopology = "links"\nlinks = [["gateway1", "x"]]', "include gateway-1"),
        ('[[faults]]\ntype = "flood"\nat_s = 1', '"crash", "partition", "clock" or "noise"'),
        ('[[faults]]\ntype = "crash"\nat_s = 1', "give either nodes"),
        ('[[faults]]\ntype = "crash"\nshare = 0.1', r"faults\[0\].at_s is missing"),
        ('[[vehicles]]\nname = "v"\nroute = [[91, 0], [0, 0]]', "latitude and longitude"),
        ('live = true\n[clouds]\nwindow = "all"', "a live grid needs a window"),
        ("duration_s = 1e8", "31 days"),
        ('live = true\n[clouds]\nwindow = "52w"', "31 days"),
        ('[network]\ntopology = "radio"\nrange_m = 300', "add --live or --duration"),
        ("[scenario]\nsensors = 2001", "from 1 to 2000"),
    ],
)
def test_a_wrong_plan_is_refused_with_its_cause(tmp_path, config, message):
    (tmp_path / "plan.toml").write_text(config)
    with pytest.raises(UserError, match=message):
        simulate(load(tmp_path / "plan.toml", SimConfig, {}))


@pytest.mark.parametrize("layout", ["shuffled", "by site"])
def test_table_1_with_one_peer_at_a_time(layout):
    assert table1.apmm("waves", layout, iens=1, seed=0) >= 99
    assert (table1.apmm("paper", layout, iens=1, seed=0) > 95) == (layout == "shuffled")


def test_real_weeks_under_loss_and_crashes(tmp_path, real_data):
    outcome = scale.run(real_data, 40, 1, tmp_path)
    assert scale.shortfalls(outcome) == []
    assert sum(not agent["running"] for agent in outcome["agents"]) == 2


@pytest.mark.parametrize("seed", range(12))
def test_random_faults_heal(seed):
    assert faults.check(seed) is None


@pytest.mark.parametrize(("rule", "symptom"), [("ledger", "UNIQUE"), ("refutation", "alive")])
def test_a_broken_rule_is_caught(rule, symptom):
    problems = (faults.check(seed, broken=rule) for seed in range(12))
    assert symptom in next(filter(None, problems))
