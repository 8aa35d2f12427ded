"""The same tests for SQLite and PostgreSQL."""

import itertools
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import psycopg
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from processes import document, enrol, error_line, output, started
from simnet import START_US, grid_settings, rows_of
from stores import STREAM, consignment, minutes, query
from testbed import Postgres, ask, eventually, free_port

from p2pgrid.model.errors import StorageError, UserError
from p2pgrid.model.rows import Rows
from p2pgrid.model.times import duration_us
from p2pgrid.protocol.results import Basis, Result
from p2pgrid.protocol.stores import Consignment, offer_of
from p2pgrid.warehouse.reader import reading
from p2pgrid.warehouse.writer import Warehouse

NAMES = (f"node {number}" for number in itertools.count())


def counting(name, first, end):
    return consignment(
        name,
        first,
        rows_of([[seq, 0] for seq in range(first, end)], START_US + first * 10**9, 10**9),
    )


def exported(where):
    with reading(where) as reader:
        return Rows.join([table.rows for table in reader.tables()])


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.integers(0, 900), st.integers(1, 700)), min_size=1, max_size=8))
def test_overlapping_batches_in_any_order_store_each_reading_once(where, warehouse, batches):
    name = next(NAMES)
    warehouse.store([counting(name, first, first + count) for first, count in batches])
    stored = query(where, f"SELECT no2 FROM readings WHERE station = '{name}' ORDER BY 1")
    in_ledger = [seq for span in warehouse.ledger(name)[STREAM] for seq in range(*span)]
    sent = {seq for first, count in batches for seq in range(first, first + count)}
    assert [no2 for (no2,) in stored] == in_ledger == sorted(sent)


def test_deliveries_that_share_a_commit_are_summed_as_if_each_came_alone(where, warehouse):
    off_beat_hours = minutes(0, 240)[7::60]
    parts = [minutes(50, 70), minutes(0, 1), off_beat_hours, minutes(55, 65, pm10=2), minutes(0, 2)]
    warehouse.store([consignment(f"a{n}", 0, rows) for n, rows in enumerate(parts)])
    for n, rows in enumerate(parts):
        warehouse.store([consignment(f"b{n}", 0, rows)])
    sql = "SELECT substr(station, 2), quantity, time, mean, capture, readings FROM hourly"
    together, alone = (
        query(where, f"{sql} WHERE station LIKE '{s}_' ORDER BY 1, 2, 3") for s in "ab"
    )
    assert together == alone
    assert [row[4] for row in together] == [0.25, 0.25, *[1] * 5, *[0.25] * 5]


def test_gateways_that_race_to_store_the_same_readings_store_them_once(where, warehouse):
    def gateway(number):
        with closing(Warehouse(where)) as own:
            for first in range(0, 6000, 300):
                while own.store([counting("a", first, first + 300 + number)])[0].refusals != [None]:
                    pass

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(gateway, range(3)))
    assert exported(where).numbers("no2").tolist() == list(range(6002))


def test_users_text_stays_text_and_values_come_back_exactly(where, warehouse):
    names = ['x" FROM y; -- %s ?', "é" * 60 + "a", "é" * 60 + "b", "Temp", "temp", "node"]
    columns = {name: np.array([0.1 + 0.2, np.nan, -np.inf]) for name in names}
    rows = Rows(
        np.array([-1, 0, 1_500_001]), columns | {"note": np.array(["007", None, "'; %"], object)}
    )
    warehouse.store([consignment("Robert'); DROP TABLE streams; --", 0, rows)])
    back = exported(where)
    assert back.times_us.tolist() == [-1, 0, 1_500_001]
    np.testing.assert_equal(back.columns, rows.columns)
    times = [str(time) for time, *_ in query(where, "SELECT * FROM readings ORDER BY 1")]
    assert [time[17:26].rstrip("Z+0:") for time in times] == ["59.999999", "", "01.500001"]
    assert len(query(where, "SELECT * FROM node_readings")[0]) == 5 + 7


def test_a_quantity_that_is_numbers_from_one_node_and_text_from_another(where, warehouse):
    for name, column in (("a", np.array([1.5])), ("b", np.array(["high"], object))):
        warehouse.store([consignment(name, 0, Rows(np.array([0]), {"level": column}))])
    assert exported(where).columns["level"].tolist() == ["1.5", "high"]


def test_a_new_quantity_leaves_users_views_and_grants_whole(where, warehouse):
    warehouse.store([counting("a", 0, 3)])
    is_postgres = isinstance(where, str)
    with closing(psycopg.connect(where) if is_postgres else sqlite3.connect(where)) as db:
        db.execute("CREATE VIEW mine AS SELECT sum(no2) FROM readings")
        db.execute("GRANT SELECT ON readings TO pg_monitor" if is_postgres else "SELECT 1")
        db.commit()
    columns = {"lat": np.ones(1), "no2": np.array(["high"], object)}
    assert warehouse.store([consignment("b", 0, Rows(np.array([0]), columns))])[0].refusals == [
        None
    ]
    assert query(where, "SELECT * FROM mine") == [(3,)]
    if is_postgres:
        assert query(where, "SELECT has_table_privilege('pg_monitor', 'readings', 'select')")[0][0]


def test_a_long_query_delays_only_the_batch_that_needs_a_new_column(postgres):
    url = postgres.new_database()
    novel = consignment("b", 0, Rows(np.array([START_US]), {"o3": np.ones(1)}))
    with closing(Warehouse(url)) as warehouse:
        warehouse.store([counting("a", 0, 3)])
        with psycopg.connect(url) as analyst:
            analyst.execute("SELECT * FROM readings")
            delayed, stored = warehouse.store([novel, counting("a", 3, 6)])
        assert ("lock timeout" in delayed.refusals[0], stored.refusals) == (True, [None])
        assert warehouse.store([novel])[0].refusals == [None]


def test_only_the_greatest_result_of_a_window_is_wanted_and_kept(where, warehouse):
    basis = Basis.of(grid_settings())
    lesser, greater = (
        Result(basis, START_US, 0, True, [[0.25, 2.0]], [[True, False]], [n], 1, [None], {"a": [n]})
        for n in (1, 2)
    )
    offers = [offer_of(lesser), offer_of(greater)]
    assert (
        warehouse.store([consignment("a", results=[lesser], offers=offers)])[0].wanted == offers[1:]
    )
    assert (
        warehouse.store([consignment("a", results=[greater, lesser], offers=offers)])[0].wanted
        == []
    )
    assert query(where, "SELECT cloud, feature, centre, level, points FROM clouds ORDER BY 2") == [
        ("Blue", "no2", 10, "Low", 2),
        ("Blue", "pm10", None, None, 2),
    ]
    assert query(where, "SELECT settings, cloud, node FROM cloud_nodes") == [
        (basis.digest.hex(), "Blue", "a")
    ]


def test_with_zones_a_node_lies_where_its_hosts_say_that_most_of_its_points_do(where, warehouse):
    basis = Basis.of(grid_settings())
    old, new = (
        Result(
            basis,
            START_US,
            wave,
            True,
            [[0, 0], [1, 1]],
            [[True] * 2] * 2,
            [9, 9],
            2,
            [None] * 2,
            {},
            depth=1,
        )
        for wave in (0, 1)
    )
    for host, result, shares in [
        ("a", old, {"a": [9, 0], "bus": [9, 0]}),
        ("gone", old, {"gone": [9, 0]}),
        ("a", new, {"a": [0, 5], "bus": [3, 2]}),
        ("b", new, {"b": [4, 4], "bus": [0, 2]}),
        ("a", old, {"a": [9, 0]}),
    ]:
        sender, delivery, _ = consignment(host, results=[result])
        shares = [(offer_of(result), shares)]
        warehouse.store([Consignment(sender, replace(delivery, shares=shares))])
    assert query(where, "SELECT node, cloud FROM cloud_nodes ORDER BY 1") == [
        ("a", "Red"),
        ("b", "Blue"),
        ("bus", "Red"),
        ("gone", "Blue"),
    ]
    warehouse.store([consignment("a", results=[replace(new, wave=2, centres=[[0, 0], [3, 3]])])])
    assert query(where, "SELECT node FROM cloud_nodes") == []


def test_an_empty_warehouse_reads_as_no_rows_and_has_one_identity(where, warehouse):
    assert len(exported(where)) == 0
    with closing(Warehouse(where)) as second:
        assert second.identify()[0] == warehouse.identify()[0]


def test_a_copy_of_a_warehouse_is_another_warehouse(tmp_path, postgres):
    url = postgres.new_database()
    identities = set()
    for where in (tmp_path / "a.db", url, tmp_path / "b.db", postgres.url("a_copy")):
        with closing(Warehouse(where)) as warehouse:
            identities.add(warehouse.identify()[0])
        if where == url:
            (tmp_path / "b.db").write_bytes((tmp_path / "a.db").read_bytes())
            postgres.sql(f"CREATE DATABASE a_copy TEMPLATE {url.rpartition('/')[2]} OWNER grid")
    assert (len(identities), len({identity.created_us for identity in identities})) == (4, 2)


def test_postgres_partitions_by_month_and_refuses_a_later_format(postgres):
    url = postgres.new_database()
    with pytest.raises(UserError, match="is not a p2pgrid warehouse"):
        exported(url)
    with closing(Warehouse(url)) as warehouse:
        warehouse.store([consignment("a", 0, rows_of(np.ones((3, 2)), 0, duration_us("20d")))])
    months = query(
        url, "SELECT tableoid::regclass::text, count(*) FROM reading_rows GROUP BY 1 ORDER BY 1"
    )
    assert months == [("reading_rows_1970_01", 2), ("reading_rows_1970_02", 1)]
    with psycopg.connect(url) as db:
        db.execute("UPDATE warehouse_info SET version = 2")
    with pytest.raises(StorageError, match="of a later format"):
        Warehouse(url).identify()


def test_a_damaged_sqlite_file_is_an_error_that_names_it(tmp_path):
    with closing(Warehouse(tmp_path / "w.db")) as warehouse:
        warehouse.store([counting("a", 0, 4000)])
    ((page,),) = query(
        tmp_path / "w.db", "SELECT rootpage FROM sqlite_master WHERE name = 'reading_rows'"
    )
    with (tmp_path / "w.db").open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(bytes(4096))
    with pytest.raises(UserError, match=r"w\.db: database disk image"):
        exported(tmp_path / "w.db")


def test_a_swarm_fills_postgres_through_several_gateways(tmp_path, postgres):
    url = postgres.new_database()
    outcome = document("swarm", "--dir", tmp_path, "--gateways", 3, "--warehouse", url)
    assert outcome["sampled"] == outcome["stored"] == 223_200
    assert outcome["warehouse"] == url.replace(f":{Postgres.PASSWORD}", "")
    assert query(url, "SELECT count(DISTINCT window_start), sum(points) FROM clouds") == [
        (20, 4 * 10_800)
    ]
    assert output("export", url).count("\n") == 223_201


def test_the_password_stays_out_of_logs_status_and_errors(grid, postgres, tmp_path):
    secret = Postgres.PASSWORD
    wrong = postgres.url("postgres", user="nobody")
    gateway, other = enrol(grid, "hub", "--role", "gateway", "--warehouse", wrong), enrol(grid, "a")
    with (
        (tmp_path / "log").open("w") as log,
        started("run", gateway, stderr=log),
        started("run", other),
    ):
        eventually(lambda: "password authentication failed" in str(ask(gateway)) and ask(other))
        said = [output("status", gateway), output("status", other, "--json")]
    said.append((tmp_path / "log").read_text())
    said += [path.read_text(errors="replace") for path in other.iterdir() if path.is_file()]
    closed = f"127.0.0.1:{free_port()}"
    for url in (
        wrong,
        f"postgresql://me@{closed}/db?password={secret}",
        f"postgresql://me:{secret}%zz@{closed}/db",
        f"postgresql://me:a@{secret}@{closed}/db",
        f"postgresql://me:{secret}/a@{closed}/db",
        f"host=127.0.0.1 password={secret}",
        f"jdbc:postgresql://{closed}/db?password={secret}",
        f"mysql://me:{secret}@{closed}/db",
    ):
        said.append(error_line("export", url))
    said.append(error_line("swarm", "--dir", tmp_path / "swarm", "--warehouse", wrong))
    assert [text for text in said if secret in text] == []
