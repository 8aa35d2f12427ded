"""Every series made here is synthetic. Those from `real_data` are measurements."""

import numpy as np
import pandas as pd
import pytest
from processes import document, error_line, output
from reporting import station
from scipy import stats

from p2pgrid.analysis import FileNote, UserError, correlate
from p2pgrid.model.datasets import Station
from p2pgrid.model.nodes import Position
from p2pgrid.source import Source


def noise(count, seed=0):
    return np.random.default_rng(seed).normal(size=count)


def strongest(table):
    (row,) = table[table["strongest"]].to_dict("records")
    return row


def test_a_positive_lag_is_the_pollutant_following_and_gaps_stay_open():
    traffic = noise(1000)
    frame = station("A", traffic=traffic, no2=40 + 5 * np.roll(traffic, 3))
    table = correlate(frame[3:].sample(frac=0.7, random_state=0), with_="Traffic")
    row = strongest(table)
    assert (row["lag"], row["timing"], row["pearson"]) == (3, "no2 3h after traffic", 1)
    assert table["lag"].tolist() == list(range(-24, 25))
    assert table.loc[~table["strongest"], "pearson"].abs().max() < 0.2


def test_figures_equal_scipys_on_real_weather(real_data):
    frame = pd.read_parquet(real_data / "london_long/marylebone_1998_2005.parquet")
    table = correlate(frame, with_="ws", pollutants="nox", max_lag="2h").set_index("lag")
    hours = frame.set_index("time")
    for lag in (-2, 0, 1):
        pairs = pd.concat([hours["nox"], hours["ws"].shift(lag, "h")], axis=1, sort=True).dropna()
        expected = len(pairs), stats.pearsonr(*pairs.T.values)[0], stats.spearmanr(pairs)[0]
        found = table.loc[lag, ["pairs", "pearson", "spearman"]].tolist()
        assert found == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("zone", ["UTC", "Europe/London"])
@pytest.mark.parametrize("stated", [{}, {"period_s": 86_400}])
def test_daily_admissions_at_a_hospital_meet_each_stations_daily_means(zone, stated):
    days = 20 + noise(200)
    air = [station(name, pm25=np.repeat(days, 24)) for name in "AB"]
    hospital = station("H", "D", "2023-01-03", zone, admissions=days, **stated)
    table = correlate(pd.concat([*air, hospital]), with_="admissions")
    best = table[table["strongest"]]
    assert best["station"].tolist() == ["A", "B"]
    said = best[["with_station", "pairing", "period", "lag", "timing", "pairs"]].values.tolist()
    assert said == [["H", "only station", "1d", -2, "pm25 2d before admissions", 200]] * 2
    assert best["pearson"].min() > 0.99


def test_weeks_are_the_weekly_series_own_and_need_enough_hours():
    weeks = 20 + noise(40)
    air = station("A", pm25=np.repeat(weeks, 168))[43:]
    row = strongest(correlate(air, station("H", "W-SUN", deaths=weeks), with_="deaths"))
    assert (row["period"], row["lag"], row["pairs"], row["pearson"]) == ("1w", 0, 39, 1)


def test_readings_are_averaged_without_flagged_ones_or_thin_hours():
    hours = noise(100)
    air = station("A", "5min", no2=np.repeat(hours, 12), no2_flag=None)[8:]
    air.loc[30, ["no2", "no2_flag"]] = 900, "stuck"
    airport = station("LHR", start="2023-01-01T00:50", temp=hours)
    row = strongest(correlate(air, airport, with_="temp"))
    assert (row["period"], row["lag"], row["pairs"], row["pearson"]) == ("1h", 0, 99, 1)


def test_shared_cycles_correlate_until_they_are_adjusted_for():
    hours = np.arange(2 * 8760)
    season = np.sin(2 * np.pi * hours / 8760)
    cycles = (2 + season) * np.sin(2 * np.pi * hours / 24) + 3 * season + (hours % 168 < 48)
    frame = station("A", o3=cycles + noise(len(hours), 1), temp=cycles + noise(len(hours), 2))
    table = correlate(frame, with_="temp")
    assert table["pearson"].max() > 0.8
    assert table["adjusted"].abs().max() < 0.05


@pytest.mark.parametrize("every", ["h", "10min"])
def test_wind_direction_is_circular(every):
    bearings = np.random.default_rng(0).uniform(0, 360, 500)
    air = station("A", no2=50 + 10 * np.cos(np.radians(bearings - 355)))
    gusts = bearings if every == "h" else np.add.outer(bearings, [-30, 30] * 3).ravel() % 360
    wind = station("Mast", every, wd=gusts, vane=gusts)
    table = correlate(air, wind, with_=["wd", "vane"], circular="vane", max_lag=0)
    assert table[["pairs", "pearson", "highest_at"]].values.tolist() == [[500, 1, 355]] * 2
    assert table["spearman"].min() > 0.95


def test_points_of_the_compass_are_directions():
    frame = station("A", wind_dir=["N", "e", "S", "W", "calm"] * 9, no2=[20, 10, 20, 30, 99] * 9)
    row = strongest(correlate(frame, with_="wind_dir", max_lag=0))
    assert (row["pairs"], row["pearson"], row["highest_at"]) == (36, 1, 270)


def test_a_station_uses_its_own_series_or_the_one_chosen():
    a, b = noise(50, 1), noise(50, 2)
    air = pd.concat([station("A", no2=a, ws=a), station("B", no2=b, ws=b), station("C", no2=b)])
    with pytest.warns(FileNote, match="C has no ws, and 2 other stations have .* --with-station"):
        table = correlate(air, with_="ws", max_lag=0)
    assert table[["with_station", "pearson"]].values.tolist() == [["A", 1], ["B", 1]]
    table = correlate(air, with_="ws", with_station="b", stations="C", max_lag=0)
    assert table[["pairing", "pearson"]].values.tolist() == [["chosen", 1]]


@pytest.mark.parametrize(
    ("columns", "arguments", "message"),
    [
        ({"ws": 0.1}, {}, "ws at A is constant"),
        ({"no2": 0.1}, {"average": "3h"}, "no2 at A is constant"),
        ({}, {"end": "2023-01-01T05:00"}, "share 5 periods of 1h, and at least 20"),
        ({}, {"start": "2030-01-01"}, "no usable ws"),
        ({"ws": "calm"}, {}, "has text in ws"),
        ({}, {"with_": "wz"}, "no quantity 'wz'"),
        ({}, {"with_": "no2"}, "no pollutant to correlate"),
        ({}, {"max_lag": -1}, "--max-lag: '-1' is not"),
        ({}, {"average": "15m"}, "not whole hours"),
        ({"every": "D"}, {"average": "1h"}, "a value every 1d"),
        ({"every": "MS"}, {}, "more than two weeks apart"),
        ({}, {"other": station("B", start="2020-01-01", ws=noise(50))}, "share 0 periods"),
    ],
)
def test_bad_input_is_named(columns, arguments, message):
    frame = station("A", **{"no2": noise(100, 1), "ws": noise(100, 2), **columns})
    with pytest.raises(UserError, match=message):
        correlate(frame, **{"with_": "ws", **arguments})


def test_the_command_takes_a_second_source_and_spares_it(tmp_path):
    air, health, out = tmp_path / "air.parquet", tmp_path / "health.csv", tmp_path / "out.parquet"
    days = 20 + noise(60)
    station("A", pm25=np.repeat(days, 24)).to_parquet(air)
    station("H", "D", "2023-01-02", visits=days).to_csv(health, index=False)
    command = "correlate", air, health, "--with", "visits"
    assert "pm25 1d before visits" in output(*command)
    rows = document(*command, "-o", out)["correlations"]
    assert strongest(pd.DataFrame(rows))["lag"] == strongest(pd.read_parquet(out))["lag"] == -1
    assert "is the source itself" in error_line(*command, "-o", health)


def test_a_station_without_the_series_takes_the_nearest(monkeypatch):
    places = {"A": (51.5, -0.1), "Far": (53.4, -2.2), "Near": (51.47, -0.45)}
    known = {name: Station(Position(*place)) for name, place in places.items()}
    monkeypatch.setattr(Source, "stations", lambda _: known)
    weather = pd.concat([station("Far", ws=noise(50, 1)), station("Near", ws=noise(50))])
    row = strongest(correlate(station("A", no2=-noise(50)), weather, with_="ws"))
    assert (row["with_station"], row["pairing"], row["pearson"]) == ("Near", "nearest", -1)
