import numpy as np
import pandas as pd
import pytest
import rdata
import report_figures
from reporting import LONDON, drive, gathered, hourly, only_row, picked, rows_of
from stores import at, consignment, deliver

from p2pgrid import correcting
from p2pgrid.analysis.report import sites, yearly_table
from p2pgrid.files import results
from p2pgrid.model.datasets import Selection, Station
from p2pgrid.model.nodes import Position
from p2pgrid.model.rows import Rows

pytestmark = pytest.mark.filterwarnings("ignore::p2pgrid.analysis.FileNote")
HOURS = np.arange(8760)


def test_real_sites_agree_with_a_plain_recount(real_data, tmp_path):
    path, table = tmp_path / "hourly.parquet", tmp_path / "yearly.csv"
    chosen = [("station", "in", ["KC1", "BT4"]), ("time", "<", pd.Timestamp("2024-03-01T00Z"))]
    pd.read_parquet(real_data / "london_laqn/hourly.parquet", filters=chosen).to_parquet(path)
    results.write(yearly_table.of(gathered(path).years), table)
    expected = report_figures.recount(path)
    assert expected["BT4", 2023, "no2"]["uk_hour_exceedances"] == 2
    assert report_figures.differences(table, expected) == []
    expected["KC1", 2023, "o3"]["uk_8h_exceedances"] += 1
    assert len(report_figures.differences(table, expected)) == 1


@pytest.mark.filterwarnings("ignore:Missing constructor", "ignore:Unknown encoding")
def test_days_above_a_limit_are_those_of_defras_own_means(real_data):
    path = real_data / "formats/openair/ABD_2015.RData"
    rows = {key[2]: row for key, row in rows_of(gathered(path, objectives="scotland")).items()}
    theirs = rdata.read_rda(path)
    days, peaks = theirs["ABD_2015_daily_mean"], theirs["ABD_2015_daily_max_8hour"]
    assert rows["pm10"]["uk_day_exceedances"] == (days["PM10"] >= 50.5).sum() > 0
    assert rows["pm25"]["who_day_exceedances"] == (days["PM2.5"] > 15).sum() > 0
    assert rows["o3"]["uk_8h_exceedances"] == (peaks["O3"] >= 100.5).sum() > 0
    assert rows["no2"]["mean"] == 22.7


@pytest.mark.parametrize(
    ("peak", "peaks", "hours", "count", "verdict"),
    [
        (200.5, 18, 8760, 18, "met"),
        (200.5, 19, 8760, 19, "exceeded"),
        (200.49, 19, 8760, 0, "met"),
        (300, 19, 100, 19, "exceeded"),
        (300, 10, 4380, 10, "likely exceeded"),
        (300, 9, 4380, 9, "likely met"),
        (300, 0, 2000, 0, "too little data"),
    ],
)
def test_an_hourly_objective_by_count_or_by_percentile(peak, peaks, hours, count, verdict):
    row = only_row(hourly(hours=hours, no2=np.where(HOURS[:hours] < peaks, peak, 20)))
    assert picked(row, "uk_hour_exceedances", "uk_hour_verdict") == (count, verdict)


@pytest.mark.parametrize(
    ("level", "hours", "verdict"),
    [(40.04, 6570, "met"), (40.05, 6570, "exceeded"), (90, 6569, "too little data")],
)
def test_an_annual_mean_needs_three_quarters_and_is_compared_as_printed(level, hours, verdict):
    row = only_row(hourly(hours=hours, no2=level))
    assert row["uk_year_verdict"] == verdict
    assert picked(row, "capture", "period_capture") == (75.0 if hours == 6570 else 74.9, 100)


def test_flagged_and_imputed_hours_are_lost_and_count_toward_nothing():
    words = np.full(8760, None)
    words[100:976], words[1000:1438], words[2000:2100] = "imputed", "Stuck own-word", "uncorrected"
    values = np.where(np.isin(words, ["imputed", "Stuck own-word"]), 900.0, 10)
    row = only_row(hourly(no2=values, no2_flag=words).drop(range(5000, 5219)))
    assert picked(row, "mean", "max_hour", "uk_hour_exceedances") == (10, 10, 0)
    assert picked(row, "capture", "lost_imputed", "lost_stuck", "lost_missing") == (
        82.5,
        10,
        5,
        2.5,
    )


def test_a_wholly_imputed_series_has_no_verdict():
    row = only_row(hourly(pm25=90.0, pm25_flag="imputed"))
    assert picked(row, "capture", "lost_imputed", "mean") == (0, 100, None)
    assert {row[name] for name in row if name.endswith("verdict")} == {"too little data"}


def test_only_a_publishers_ratification_or_the_users_word_makes_data_reference():
    statuses = {
        "ratified": np.where(HOURS < 4380, "ratified", "provisional"),
        "provisional": "provisional",
        "mixed": np.where(HOURS < 4380, "ratified", None),
        "silent": None,
        "declared": None,
    }
    tables = [hourly(name, no2=50.0, no2_status=status) for name, status in statuses.items()]
    rows = rows_of(gathered(*tables, reference=["DECLARED"]))
    assert {key[0]: picked(row, "grade", "uk_year_verdict") for key, row in rows.items()} == {
        name: ("reference", "exceeded")
        if name in ("ratified", "declared")
        else ("indicative", "exceeded (indicative)")
        for name in statuses
    }
    assert rows["ratified", 2023, "no2"]["ratified"] == 50


def test_half_a_year_is_annualised_with_near_background_monitors_only(tmp_path):
    listed = {
        "road": (51.5, "Roadside"),
        "park": (51.6, "Urban Background"),
        "farm": (51.7, "Rural"),
    }
    listed |= {"kerb": (51.51, "Suburban Traffic"), "far": (53, "Rural"), "cheap": (51.5, "Rural")}
    path = tmp_path / "stations.csv"
    lines = (f"{name},The {name},{lat},0,{kind}\n" for name, (lat, kind) in listed.items())
    path.write_text("code,name,lat,lon,site type\n" + "".join(lines))
    later = {"park": 10, "farm": 20, "kerb": 500, "far": 500, "cheap": 500}
    others = [hourly(name, no2=np.where(HOURS < 4380, 20.0, then)) for name, then in later.items()]
    asked = {"stations_file": path, "selection": Selection(stations=("road",))}
    tables = hourly("road", hours=4380, no2=44.0), *others
    row = only_row(*tables, reference=list(listed)[:5], **asked)
    assert picked(row, "name", "mean", "annual_mean") == ("The road", 44, 44 * (0.75 + 1) / 2)
    assert picked(row, "annualised_with", "uk_year_verdict") == ("park; farm", "likely met")
    assert only_row(*tables, reference=["road", "park"], **asked)["annual_mean"] is None


def test_ozone_needs_its_summer_and_has_a_peak_season():
    table = hourly(o3=0.0)
    is_summer = table["time"].dt.month.between(4, 9)
    table["o3"] = np.where(is_summer, 80.0, 30)
    assert picked(only_row(table), "who_season_mean", "uk_8h_verdict") == (80, "met")
    row = only_row(table[~table["time"].dt.month.isin([6, 7])])
    assert picked(row, "uk_8h_verdict", "who_season_verdict") == ("too little data",) * 2


def test_the_quarter_hour_objective_needs_quarter_hours():
    assert only_row(hourly(so2=5.0))["uk_15m_verdict"] == "too little data"
    times = pd.date_range("2023-01-01", periods=4 * 36, freq="15min", tz="UTC")
    row = only_row(pd.DataFrame({"time": times, "station": "a", "so2": [5.0, 5, 300, 5] * 36}))
    assert picked(row, "uk_15m_exceedances", "uk_15m_verdict") == (36, "exceeded")


def test_a_publishers_daily_means_cover_their_days():
    days = hourly(pm10=np.where(HOURS < 24 * 36, 60.0, 10), period_s=86400.0)[::24]
    row = only_row(days.assign(pm10_status="ratified"), reference=[])
    assert picked(row, "capture", "uk_day_exceedances", "max_hour") == (100, 36, None)
    assert row["grade"] == "reference"


def test_a_scottish_site_gets_scotlands_objectives(real_data):
    row = only_row(hourly(at=(55.86, -4.26), pm10=19.0))
    assert picked(row, "uk_year_limit", "uk_day_allowed", "uk_year_verdict") == (18, 7, "exceeded")
    every = pd.read_csv(real_data / "aurn_meta/stations.csv").dropna(subset=["lat", "zone"])
    by_zone = [sites.regime_at(Station(region=zone)) for zone in every["zone"]]
    places = map(Position, every["lat"], every["lon"])
    assert [sites.regime_at(Station(place)) for place in places] == by_zone
    assert by_zone.count("scotland") > 20


def test_what_moves_is_in_no_table_and_a_stray_receiver_loses_only_its_hours():
    stray = hourly("stray", hours=300, at=LONDON, no2=np.where(HOURS[:300] == 5, 900.0, 10))
    stray.loc[5, "lat"] += 0.01
    stray.loc[6, ["lat", "lon"]] = 0
    wanderer = hourly("wanderer", hours=300, no2=900.0, lat=51.5 + HOURS[:300] % 7 / 100, lon=0.0)
    bus = drive("bus", "2023-01-01", 5 * np.arange(3600), no2=900.0)
    found = gathered(stray, wanderer, bus, hourly("van", hours=300, no2=900.0), mobile=["van"])
    assert [site.name for site in found.mobile] == ["bus", "van", "wanderer"]
    (row,) = rows_of(found).values()
    assert picked(row, "station", "hours", "max_hour", "lost_away") == ("stray", 299, 10, 0.01)
    assert found.days["no2_concentration"].max() == 10


def test_an_hour_away_costs_no_whole_day_where_rows_state_their_period():
    table = hourly(hours=300, at=LONDON, pm10=60.0, period_s=3600.0)
    table.loc[5, "lat"] += 0.01
    assert picked(only_row(table), "hours", "uk_day_exceedances") == (299, 12)


@pytest.mark.parametrize("first", [(0, 0), LONDON])
def test_a_site_is_where_its_fixes_usually_are_unless_a_list_places_it(first, tmp_path):
    table = hourly(hours=300, at=(55.86, -4.26), pm10=19.0)
    table.loc[0, ["lat", "lon"]] = first
    assert only_row(table)["uk_year_limit"] == 18
    (path := tmp_path / "stations.csv").write_text("station,lat,lon\na,52,-1\n")
    assert only_row(table, stations_file=path)["uk_year_limit"] == 40


def test_a_station_list_can_say_that_a_station_is_mobile(tmp_path):
    (path := tmp_path / "stations.csv").write_text("station,site type\nvan,Mobile lab\n")
    tables = (hourly(name, hours=3, no2=1.0) for name in ("van", "park"))
    assert only_row(*tables, stations_file=path)["station"] == "park"


def test_a_warehouse_gives_its_losses_and_never_takes_a_pruned_vehicle_for_a_site(warehouse, where):
    minutes = np.arange(180)
    words = np.where(minutes < 40, "warm-up", np.where(minutes < 65, "stuck", None))
    columns = {"no2": np.full(180, 30.0), "no2_flag": words}
    columns |= {"lat": np.full(180, 51.5), "lon": np.full(180, -0.1)}
    warehouse.store([consignment("a", 0, Rows(at(minutes), columns))])
    deliver(warehouse, 0, 60, "bus", lat=51.5 + minutes[:60] / 1000, lon=0)
    found = gathered(str(where))
    (row,) = rows_of(found).values()
    assert picked(row, "station", "hours", "lost_warm_up", "mean") == ("a", 2, 0.01, 30)
    assert "lost_stuck" not in row
    assert found.travels.journeys["station"].tolist() == ["bus"]
    correcting.prune(str(where), int(at(60)), is_trial=False)
    assert [site.name for site in gathered(str(where)).fixed] == ["a"]
