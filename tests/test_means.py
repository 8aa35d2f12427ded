"""The warehouse's means, corrections and retention, in SQLite and in PostgreSQL."""

import numpy as np
import pandas as pd
import pytest
import rdata
from processes import document, error_line, output
from reporting import LONDON, command, drive, gathered, hourly, picked, rows_of
from stores import STREAM, asked, consignment, deliver, hours, minutes, period

from p2pgrid import analysis, correcting
from p2pgrid.importing import import_files
from p2pgrid.model.datasets import FileOptions
from p2pgrid.model.errors import UserError


def test_means_and_capture_follow_late_and_repeated_readings(warehouse, where):
    deliver(warehouse, 30, 75)
    assert hours(where) == [(44.5, 0.5), (67, 0.25)]
    deliver(warehouse, 0, 40)
    deliver(warehouse, 0, 75)
    assert hours(where) == [(29.5, 1), (67, 0.25)]
    assert asked(where, "SELECT * FROM hourly ORDER BY time LIMIT 1") == [
        ("2024-03-04T00:00:00Z", "a", "no2", 29.5, 1, 60)
    ]
    assert asked(where, "SELECT * FROM daily") == [
        ("2024-03-04T00:00:00Z", "a", "no2", 29.5, pytest.approx(1 / 24))
    ]


def test_a_last_reading_on_the_hour_is_not_taken_for_that_hours_mean(warehouse, where):
    deliver(warehouse, 0, 61)
    assert hours(where) == [(29.5, 1), (60, 0.25)]
    correcting.correct(str(where), period(60, 61), "a test")
    correcting.undo(str(where), 1, "over")
    assert hours(where) == [(29.5, 1), (60, 0.25)]


@pytest.mark.filterwarnings("ignore::p2pgrid.analysis.FileNote")
@pytest.mark.parametrize("name", ["means.csv", "means.parquet"])
def test_means_keep_the_marks_of_movement_however_they_are_read_again(where, tmp_path, name):
    lent = hourly("lent", hours=300, at=LONDON, no2=10.0)
    lent.loc[30, ["lat", "no2"]] = 52, 900
    bus = drive("bus", "2023-01-01", 5 * np.arange(3600), no2=900.0)
    pd.concat([lent, bus]).to_parquet(readings := tmp_path / "readings.parquet")
    means, again = tmp_path / name, tmp_path / "again.csv"
    export = ["export", "--average", "1h", "--quantity", "no2", "-o"]
    command(*export, means, readings)
    import_files([means], str(where), FileOptions(), lambda note: None, lambda *progress: None)
    command(*export, again, where)
    for source in (means, str(where), again):
        found = gathered(source)
        (row,) = rows_of(found).values()
        assert picked(row, "station", "hours", "max_hour", "lost_away") == ("lent", 299, 10, 0.01)
        assert [site.name for site in found.mobile] == ["bus"]
    days = analysis.read(again, average="1d", stations=["lent"])
    assert np.flatnonzero(days["away"] == 1).tolist() == [1]
    assert "mobile" not in days


def test_wind_directions_are_not_averaged_as_numbers(warehouse, where):
    deliver(warehouse, 0, 60, wd=np.resize([350, 10], 60), Wind_Dir=np.resize([350, 10], 60))
    assert hours(where, "wd") == hours(where, "Wind_Dir") == [(None, 1)]


@pytest.mark.parametrize("average", ["15m", "1h", "8h", "1d"])
def test_stored_sums_give_the_means_of_the_readings(warehouse, where, average):
    random = np.random.default_rng(1)
    for name in "ab":
        for first in random.permutation(np.arange(0, 4320, 40))[:100].tolist():
            o3 = np.where(random.random(40) < 0.2, np.nan, random.random(40))
            deliver(warehouse, first, first + 40, name, o3=o3)
    readings = analysis.read(str(where))
    stored, direct = (analysis.read(s, average=average) for s in (str(where), readings))
    assert len(stored) >= 4
    pd.testing.assert_frame_equal(stored, direct)


@pytest.mark.filterwarnings("ignore::UserWarning:rdata")
def test_the_daily_view_equals_defras_own_means(where, real_data):
    path = real_data / "formats/openair/ABD_2015.RData"
    import_files([path], str(where), FileOptions(), print, print)
    theirs = rdata.read_rda(path)["ABD_2015_daily_mean"]
    theirs.index = pd.to_datetime(theirs["date"], unit="s").dt.strftime("%Y-%m-%dT%H:%M:%SZ")
    for ours, name in (("pm10", "PM10"), ("pm25", "PM2.5")):
        sql = f"SELECT time, mean FROM daily WHERE quantity = '{ours}' AND capture >= 0.75"
        found = {time: mean for time, mean in asked(where, sql) if time >= "2015-01-02"}
        expected = theirs[name].dropna().loc["2015-01-02":].to_dict()
        assert len(found) > 300
        assert found == pytest.approx(expected, abs=0.001)


def test_a_flag_keeps_values_out_of_the_means_until_it_is_undone(warehouse, where):
    deliver(warehouse, 0, 20, o3=1)
    deliver(warehouse, 0, 60, "b")
    span = "--from", "2024-03-04", "--until", "2024-03-04T00:30"
    made = document("flag", where, "--station", "a", "--quantity", "NO2", *span, "--reason", "=Web")
    assert made["corrections"] == [{"id": 1, "station": "a", "quantity": "no2", "rows": 20}]
    deliver(warehouse, 20, 60, o3=1)
    assert (hours(where), hours(where, "o3")) == ([(44.5, 0.5), (29.5, 1)], [(1, 1)])
    flagged = "SELECT count(*), sum(no2) FROM readings WHERE no2_flag = 'withdrawn'"
    assert asked(where, flagged) == [(30, 435)]
    assert "--reason" in error_line("corrections", where, "--undo", 1)
    assert document("corrections", where, "--undo", 1, "--reason", "Wrong mast")["rows"] == 30
    assert hours(where) == [(29.5, 1), (29.5, 1)]
    assert asked(where, flagged) == [(0, None)]
    (listed,) = document("corrections", where)["corrections"]
    assert (listed["reason"], listed["undo_reason"]) == ("=Web", "Wrong mast")
    assert "in force" in error_line("corrections", where, "--undo", 1, "--reason", "Again")


def test_a_first_correction_may_cover_more_rows_than_are_fetched_at_once(
    warehouse, where, monkeypatch
):
    monkeypatch.setattr("p2pgrid.warehouse.shelves._CELLS_AT_ONCE", 200)
    deliver(warehouse, 0, 180, no2=10)
    correcting.correct(str(where), period(0, 180, "no2"), "drift", (2, 0))
    assert hours(where) == [(20, 1)] * 3


def test_overlapping_corrections_can_be_undone_in_any_order(warehouse, where):
    deliver(warehouse, 0, 180, no2=10)
    before = analysis.read(str(where))
    line = "--quantity", "no2", "--slope", 2, "--intercept", 1, "--reason", "Co-located"
    output("recalibrate", where, "--station", "a", "--from", "2024-03-04", *line)
    correcting.correct(str(where), period(60, 180, "no2"), "again", (3, 0))
    correcting.correct(str(where), period(120, 180), "inlet")
    correcting.correct(str(where), period(120, 180), "spider")
    steps = [(1, [21, 30]), (3, [10, 30]), (4, [10, 30]), (2, [10, 30, 30])]
    for number, means in steps:
        assert [mean for mean, _ in hours(where)] == means
        correcting.undo(str(where), number, "a test")
    assert hours(where) == [(10, 1)] * 3
    pd.testing.assert_frame_equal(analysis.read(str(where)).dropna(axis=1, how="all"), before)


def test_a_calibration_replaces_the_one_that_the_node_applied(warehouse, where):
    rows = minutes(0, 60, no2=50, no2_raw=10)
    rows.columns["no2_correction"] = np.full(60, "cal-2024-01-01", object)
    warehouse.store([consignment("a", 0, rows)])
    correcting.correct(str(where), period(0, 60, "no2"), "better", (2, 0))
    assert hours(where) == [(20, 1)]
    correcting.undo(str(where), 1, "worse")
    assert hours(where) == [(50, 1)]


def test_a_correction_of_an_unknown_station_changes_nothing(warehouse, where):
    deliver(warehouse, 0, 60, "school")
    with pytest.raises(UserError, match=r"no station 'a'\. It has school"):
        correcting.correct(str(where), period(0, 60), "a slip")
    assert asked(where, "SELECT * FROM corrections") == []


def test_pruning_needs_asking_keeps_the_means_and_takes_nothing_again(warehouse, where):
    deliver(warehouse, 0, 180)
    means, prune = hours(where), ("prune", where, "--before", "2024-03-04T02:30")
    assert "would drop 120" in output(*prune)
    assert warehouse.reader().count_rows() == 180
    assert document(*prune, "--yes")["rows"] == 120
    assert warehouse.ledger("a") == {STREAM: [(0, 180)]}
    deliver(warehouse, 0, 180)
    assert (warehouse.reader().count_rows(), hours(where)) == (60, means)
    assert analysis.read(str(where), average="1h")["no2"].tolist() == [29.5, 89.5, 149.5]
    with pytest.warns(analysis.FileNote, match="pruned"):
        analysis.read(str(where))
    with pytest.raises(UserError, match="pruned"):
        correcting.correct(str(where), period(0, 180), "too late")
    correcting.correct(str(where), period(120, 180), "in time")
    assert hours(where) == means[:2]
