"""`import`, `query` and `export`, on SQLite and on PostgreSQL."""

import io
import json
import re
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from processes import document, error_line, output
from stores import asked, consignment, deliver, hours, minutes, period, query

from p2pgrid import analysis, correcting, querying
from p2pgrid.importing import import_files
from p2pgrid.mining.digest import Digest
from p2pgrid.model.datasets import FileOptions, Selection
from p2pgrid.model.errors import UserError
from p2pgrid.model.nodes import Position
from p2pgrid.warehouse import corrections
from p2pgrid.warehouse.amendments import Correction
from p2pgrid.warehouse.editing import editing
from p2pgrid.warehouse.writer import Warehouse

TWO_HOURS = "time,station,no2\n2024-03-04T00:00Z,a,10\n2024-03-04T01:00Z,a,20\n"


@pytest.fixture
def take(where, tmp_path):
    def take(*texts):
        paths = [tmp_path / f"{number}.csv" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text)
        outcome = import_files(paths, str(where), FileOptions(), print, print)
        return {key: count for key, count in outcome.items() if isinstance(count, int) and count}

    return take


def test_a_file_imported_twice_adds_nothing(where, real_data):
    path = sorted((real_data / "formats/ukair_flat").glob("*.csv*"))[0]
    first = document("import", path, "--warehouse", where)
    exported, means = output("export", where), hours(where)
    again = document("import", path, "--warehouse", where)
    assert (again["added"], again["updated"], again["unchanged"]) == (0, 0, first["added"])
    assert (output("export", where), hours(where)) == (exported, means)
    assert exported.count("\n") - 1 == first["added"] > 0


def test_ratified_values_replace_provisional_ones_and_never_the_reverse(where, take):
    head = "time,station,no2,no2_status\n"
    provisional = f"{head}2024-03-04T00:00Z,a,10,provisional\n2024-03-04T01:00Z,a,900,provisional\n"
    ratified = f"{head}2024-03-04T00:00Z,a,11,ratified\n2024-03-04T01:00Z,a,,ratified\n"
    take(provisional)
    assert take(ratified) == {"updated": 2, "replaced": 2}
    assert hours(where) == [(11, 1)]
    assert take(provisional) == {"unchanged": 2, "kept": 2}
    assert hours(where) == [(11, 1)]


def test_files_of_other_quantities_fill_the_same_rows(where, take):
    take(TWO_HOURS, TWO_HOURS.replace("no2", "traffic"))
    assert asked(where, "SELECT no2, traffic FROM readings ORDER BY time") == [(10, 10), (20, 20)]


def test_one_bad_file_leaves_the_warehouse_as_it_was(where, take):
    take(TWO_HOURS)
    before = output("export", where)
    with pytest.raises(UserError, match=r"1\.csv"):
        take(TWO_HOURS.replace("no2", "o3").replace(",a,", ",b,"), TWO_HOURS + "soon,a,1\n")
    assert output("export", where) == before
    assert asked(where, "SELECT station FROM stations") == [("a",)]


def test_a_failed_first_import_leaves_no_warehouse(tmp_path):
    (tmp_path / "dates.csv").write_text("time,station,no2\n01/02/2024,a,1\n")
    command = "import", tmp_path / "dates.csv", "--warehouse", tmp_path / "w.db"
    assert "--date-order" in error_line(*command)
    assert [path.name for path in tmp_path.iterdir()] == ["dates.csv"]


def test_a_warehouses_own_export_adds_nothing_to_it(warehouse, where, take):
    deliver(warehouse, 0, 90)
    assert take(output("export", where)) == {"unchanged": 90}


def test_corrections_cover_later_imports_and_outlast_repeated_ones(where, take):
    take(TWO_HOURS)
    correcting.correct(str(where), period(0, 180, "no2"), "drift", (2, 0))
    assert take(TWO_HOURS + "2024-03-04T02:00Z,a,30\n") == {"added": 1, "unchanged": 2}
    assert [mean for mean, _ in hours(where)] == [20, 40, 60]


def test_a_station_list_describes_stations_and_places_them_on_a_map(where, take):
    take(TWO_HOURS, "station,lat,lon,site type,region\na,51.5,-0.1,Roadside,Camden\n")
    assert asked(where, "SELECT * FROM stations") == [("a", 51.5, -0.1, "Roadside", "Camden", None)]
    first, _ = json.loads(output("export", where, "--format", "geojson"))["features"]
    assert first["geometry"] == {"type": "Point", "coordinates": [-0.1, 51.5]}
    assert first["properties"] == {"time": "2024-03-04T00:00:00Z", "station": "a", "no2": 10}


def test_a_station_follows_its_node_unless_a_list_placed_it(where, warehouse, take):
    home = Position(51.501234, -0.101234)
    take("station,lat,lon\nlisted,51,0\n", "station,site type\na,Garden\n")
    take("time,station,lat,lon,no2\n2024-03-01T00:00Z,a,51.501234,-0.101234,10\n")  # Its card.
    for first, position in enumerate([home, home.snapped(500), None]):
        for name in ("a", "listed"):
            sent = consignment(name, first, minutes(first, first + 1))
            warehouse.store([sent._replace(position=position)])
    found = asked(where, "SELECT lat, lon FROM stations ORDER BY station")
    assert found == [home.snapped(500), (51, 0)]


def test_export_filters_averages_and_writes_for_openair(warehouse, where, tmp_path):
    for name in "ab":
        deliver(warehouse, 0, 150, name, pm25=4)
    chosen = "--station", "B", "--quantity", "PM2.5", "--from", "2024-03-04T01:00"
    assert output("export", where, *chosen, "--until", "2024-03-04T01:01") == (
        "time,station,pm25\n2024-03-04T01:00:00Z,b,4.0\n"
    )
    assert output("export", where, *chosen, "--average", "1h", "--format", "openair") == (
        "date,site,pm2.5\n2024-03-04 01:00:00,b,4.0\n"
    )
    output("export", where, "--average", "1h", "--capture", 0.5, "-o", tmp_path / "h.parquet")
    assert pd.read_parquet(tmp_path / "h.parquet")["no2"].tolist()[::2] == [29.5, 89.5, 134.5]
    assert "no station 'c'" in error_line("export", where, "--station", "c")


def test_users_names_stay_text_in_sql_and_in_spreadsheets(where, take):
    station, quantity = "=1+1'); DROP TABLE streams; -- %s ?", '@a"b%s?'
    table = pd.DataFrame({"time": ["2024-03-04"], "station": station, quantity: 1})
    take(table.to_csv(index=False))
    correcting.correct(str(where), Selection(0, 1, (station,), (quantity,)), "-- %s ?")
    shown = pd.read_csv(io.StringIO(output("query", where, "SELECT * FROM hourly")))
    assert shown[["station", "quantity"]].to_numpy().tolist() == [[f"'{station}", f"'{quantity}"]]


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM reading_rows",
        "DROP VIEW hourly",
        "SELECT 1; DELETE FROM reading_rows",
        "COMMIT; DELETE FROM reading_rows",
        "WITH gone AS (DELETE FROM reading_rows RETURNING 1) SELECT * FROM gone",
        "PRAGMA query_only = 0",
        "ATTACH '{}' AS other",
        "VACUUM INTO '{}'",
        "COPY (SELECT 1) TO '{}'",
        "",
    ],
)
def test_a_query_only_reads(warehouse, where, tmp_path, sql):
    warehouse.store([consignment("a", 0, minutes(0, 5))])
    with pytest.raises(UserError, match="query"):
        asked(where, sql.format(tmp_path / "made"))
    assert warehouse.reader().count_rows() == 5
    assert not (tmp_path / "made").exists()


def test_every_view_and_table_has_its_documented_columns_in_both_databases(warehouse, where):
    manual = (Path(__file__).parents[1] / "docs/warehouse.md").read_text()
    documented = re.findall(r"^\| `(\w+)` \|[^|]+\| ((?:`\w+`(?:, )?)+)", manual, re.MULTILINE)
    if isinstance(where, Path):
        held = query(where, "SELECT name FROM sqlite_master WHERE type IN ('table', 'view')")
        assert sorted((name,) for name, _ in documented) == sorted(held)
    for view, columns in documented:
        names, *_ = querying.ask(str(where), f"SELECT * FROM {view} WHERE 'a%' LIKE 'a%'")
        assert names == re.findall(r"\w+", columns)


def test_an_hourly_mean_never_displaces_the_readings_behind_it(where, take):
    quarters = [f"2024-03-04T00:{15 * n:02}Z,a,{400 * (n == 0)}\n" for n in range(4)]
    take("time,station,so2,so2_status\n2024-03-04T00:00Z,a,7,ratified\n")
    assert take("time,station,so2\n" + "".join(quarters)) == {"added": 4, "replaced": 1}
    for average in ("1h", "30m"):
        assert "added" not in take(output("export", where, "--average", average))
    assert asked(where, "SELECT max(so2), count(so2) FROM readings") == [(400, 4)]
    assert hours(where, "so2") == [(100, 1)]


def test_a_ratified_value_replaces_repeats_whether_or_not_it_states_its_period(where, take):
    provisional = "time,station,no2,no2_status\n" + "2024-03-04T00:00Z,a,100,Provisional\n" * 2
    take(provisional)
    take("time,station,no2,no2_status,period_s\n2024-03-04T00:00Z,a,40,Ratified,3600\n")
    take(provisional + "2024-03-04T00:00Z,a,100,provisional\n")
    assert hours(where) == [(40, 1)]


def test_a_nodes_own_values_count_once_whichever_comes_first(warehouse, where, take):
    lines = [f"2024-03-04T00:{n:02}Z,a,{n},{'5' * (n == 9)}\n" for n in range(60)]
    take("time,station,no2,o3\n" + "".join(lines))
    deliver(warehouse, 0, 30)
    assert asked(where, "SELECT count(*), count(no2), sum(o3) FROM readings") == [(61, 60, 5)]
    assert take("time,station,no2\n2024-03-04T00:00Z,a,999\n") == {"unchanged": 1, "kept": 1}
    assert hours(where) == [(29.5, 1)]


def test_an_archive_of_a_pruned_period_is_not_counted_again(warehouse, where, take):
    deliver(warehouse, 0, 60)
    archive = output("export", where)
    output("prune", where, "--before", "2025-01-01", "--yes")
    with pytest.raises(UserError, match="pruned"):
        take(archive)
    assert "future" in error_line("prune", where, "--before", "2142-01-01")


def test_means_at_local_midnight_or_off_the_hour_keep_their_day_and_count(where, take):
    take("time,station,pm10,period_s\n2024-04-01T00:00+01:00,a,90,86400\n")
    assert asked(where, "SELECT time, mean FROM daily") == [("2024-04-01T00:00:00Z", 90)]
    take("time,station,temp\n" + "".join(f"2024-03-04T0{n}:53Z,b,4\n" for n in range(3)))
    assert hours(where, "temp") == [(4, 1)] * 3


def test_a_correction_that_waited_keeps_a_column_that_came_meanwhile(postgres, tmp_path):
    url = postgres.new_database()
    for name in ("no2", "benzene"):
        (tmp_path / name).write_text(TWO_HOURS.replace("no2", name))
    import_files([tmp_path / "no2"], url, FileOptions(), print, print)
    with editing(url) as shelves:
        import_files([tmp_path / "benzene"], url, FileOptions(), print, print)
        corrections.make(shelves, Correction("flag", "a", "no2", *period(0, 60)[:2]), "inlet")
    assert hours(url, "benzene") == [(10, 1), (20, 1)]


@pytest.mark.parametrize("is_open_elsewhere", [False, True])
def test_a_first_import_leaves_sqlite_able_to_be_read_while_written(tmp_path, is_open_elsewhere):
    (tmp_path / "a.csv").write_text(TWO_HOURS)
    with closing(Warehouse(tmp_path / "w.db" if is_open_elsewhere else None)):
        import_files([tmp_path / "a.csv"], str(tmp_path / "w.db"), FileOptions(), print, print)
    assert query(tmp_path / "w.db", "PRAGMA journal_mode") == [("wal",)]


def lines(*rows, columns="no2"):
    return f"time,station,{columns}\n" + "".join(
        f"2024-03-04T00:{r[:2]}Z,a,{r[3:]}\n" for r in rows
    )


STATUS, PERIOD = "no2,no2_status", "no2,period_s"


@pytest.mark.parametrize(
    ("first", "second", "mean"),
    [
        (lines("00 10,900", "15 10,900", columns=PERIOD), lines("30 30", "45 30"), 20),
        (lines("00 10,900", columns=PERIOD), lines("00 50,3600", columns=PERIOD), 10),
        (lines("00 50"), lines("15 10", "30 10", "45 10"), 20),
        (
            lines("00 10,ratified", columns=STATUS),
            lines("00 900,provisional", "15 900,provisional", columns=STATUS),
            10,
        ),
    ],
)
@pytest.mark.parametrize("step", [1, -1])
def test_files_of_other_periods_settle_alike_in_any_order(tmp_path, first, second, mean, step):
    where, path = tmp_path / "w.db", tmp_path / "in.csv"
    for turn, text in enumerate([first, second][::step] * 2):
        path.write_text(text)
        import_files([path], str(where), FileOptions(), print, print)
        assert not turn or hours(where)[0][0] == mean


def test_an_imported_hourly_mean_gives_way_to_the_nodes_readings_for_good(warehouse, where, take):
    take(hourly := lines("00 100,5", columns="no2,o3"))
    deliver(warehouse, 5, 60, no2=10)
    assert take(hourly) == {"unchanged": 1, "kept": 1}
    assert hours(where) == [(10, 1)]


def test_a_thin_nodes_rows_count_once_beside_its_card_and_survive_an_export(
    warehouse, where, take, tmp_path
):
    rows = minutes(0, 60, no2=np.resize([110, 10, 10, 10, 10], 60))
    take(lines(*(f"{n:02} {value}" for n, value in enumerate(rows.columns["no2"]))))
    digest = Digest(rows, 300_000_000)
    digest.event_starts_us.add(rows.times_us[55])
    warehouse.store([consignment("a", 0, digest.to_send())])
    assert hours(where) == [(30, 1)]
    output("export", where, "-o", tmp_path / "out.csv")
    output("import", tmp_path / "out.csv", "--warehouse", tmp_path / "copy.db")
    assert hours(tmp_path / "copy.db") == [(30, 1)]
    assert asked(tmp_path / "copy.db", "SELECT count(no2) FROM readings") == [(17,)]


def test_a_bare_copy_changes_nothing_but_a_file_can_lift_a_flag(where, take):
    take(lines("00 10,provisional,,12", columns="no2,no2_status,no2_flag,no2_raw"))
    assert take(lines("00 10")) == {"unchanged": 1}
    take(lines("00 10,invalid", columns="no2,no2_flag"))
    assert take(lines("00 10")) == {"updated": 1}
    assert hours(where) == [(10, 1)]


def test_a_reading_that_equals_a_recalibrated_mean_is_no_copy_of_it(where, take):
    take(lines("00 10"))
    correcting.correct(str(where), period(0, 60, "no2"), "drift", (2, 0))
    assert take(lines("00 20")) == {"unchanged": 1}
    take(lines("00 20", "15 1", "30 1", "45 1"))
    assert hours(where) == [(11.5, 1)]


def test_a_long_table_in_several_parts_keeps_its_hours_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("p2pgrid.files.sheet.PART_ROWS", 8)
    rows = [f"2024-03-04T{n:02}:53Z,a,{name},4\n" for name in ("no2", "o3") for n in range(24)]
    (path := tmp_path / "long.csv").write_text("time,station,pollutant,value\n" + "".join(rows))
    import_files([path], str(tmp_path / "w.db"), FileOptions(), print, print)
    assert hours(tmp_path / "w.db") == [(4, 1)] * 24


@pytest.mark.parametrize("part_rows", [1, 2, 3, 9])
def test_rows_that_repeat_a_time_are_all_kept_wherever_a_part_ends(
    tmp_path, monkeypatch, part_rows
):
    monkeypatch.setattr("p2pgrid.files.sheet.PART_ROWS", part_rows)
    where, path, notes = tmp_path / "w.db", tmp_path / "in.csv", []
    path.write_text(lines("10 1", "20 2", "20 3") + "2024-03-04T01:10Z,b,4\n" + lines("10 5"))
    for count in ("added", "unchanged"):
        outcome = import_files([path], str(where), FileOptions(), notes.append, print)
        assert (outcome[count], outcome["replaced"]) == (5, 0)
    assert analysis.read(str(where))["no2"].tolist() == [1, 5, 2, 3, 4]
    assert sum("come again" in note for note in notes) == 2
