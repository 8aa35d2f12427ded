"""Minute means, against a twin node that delivers every reading."""

import math
import shutil
from contextlib import closing

import numpy as np
import pytest
from processes import enrol
from test_quality import Bench
from test_sockets import until
from test_warehouse import exported

from p2pgrid.agent import daemon
from p2pgrid.agent.config import NodeConfig
from p2pgrid.mining.minutes import MINUTE_US, mean_of
from p2pgrid.model import flags
from p2pgrid.model.rows import Rows
from p2pgrid.model.times import HOUR_US, SECOND_US, from_us
from p2pgrid.protocol.identity import Certificate
from p2pgrid.protocol.messages import Delivery
from p2pgrid.protocol.stores import Consignment
from p2pgrid.sensors.calibrations import Calibration
from p2pgrid.sensors.clock import MachineClock
from p2pgrid.sensors.config import Replay
from p2pgrid.sensors.refinery import to_rows
from p2pgrid.spool.quota import Quota
from p2pgrid.spool.store import Spool
from p2pgrid.warehouse.writer import Warehouse

START_US = 480_000 * HOUR_US


def spool_of_means(path=None, quota=None):
    spool = Spool(path, quota)
    spool.makes_minute_means = True
    return spool


def deliver(spool, warehouse, name="a"):
    sender = Certificate(name, name, "static", bytes(32), bytes(32))
    while batches := spool.undelivered(0).batches:
        (stored,) = warehouse.store([Consignment(sender, Delivery(0, batches, [], [], 0, []))])
        assert not any(stored.refusals)
        spool.mark_delivered(batches, [])


def hourly(warehouse, name="a"):
    query = "SELECT time, quantity, capture, readings, mean FROM hourly WHERE station = ?"
    return sorted(warehouse._db.execute(query, [name]))


def steady(start_us, count, value=8.0):
    return Rows(start_us + np.arange(count) * SECOND_US, {"pm25": np.full(count, value)})


def test_hourly_means_and_capture_are_those_of_every_second(warehouse):
    rng, bench = np.random.default_rng(0), Bench()
    since = from_us(START_US + 1000 * SECOND_US)
    bench.refinery.calibrations = [Calibration(quantity="pm25", since=since, slope=0.7)]
    times_us, streams = {b"air": [], b"weather": []}, {b"air": [], b"weather": []}
    for second in (s for s in range(25, 8000, 3) if not 3500 < s < 5500):
        now_us = START_US + second * SECOND_US
        air = {"pm25": rng.choice([rng.uniform(1, 90), -999, 1e5], p=[0.8, 0.1, 0.1])}
        air |= {"no2": second / 9, "no2_flag": "warm-up" * (second < 200)}
        taken = {b"air": bench(second, now_us=now_us, **air)}
        if second % 10 == 0:
            taken[b"weather"] = bench(second, 1, rh=rng.uniform(30, 95), wd=rng.uniform(0, 360))
        for stream, row in taken.items():
            times_us[stream].append(now_us)
            streams[stream].append(row)
    every, means = Spool(None), spool_of_means()
    for stream in streams:
        rows = to_rows(np.array(times_us[stream]), streams[stream])
        every.append(stream, rows)
        # It is turned off for the last of an hour, which must not then outweigh the rest.
        for means.makes_minute_means, part in ((True, rows[:-20]), (False, rows[-20:])):
            means.append(stream, part)
    while means.average_some(START_US + 3 * HOUR_US):
        pass
    assert means.backlog < 150 < 2000 < every.backlog == means.sampled
    means._recount()
    assert means.sampled == every.sampled
    deliver(every, warehouse, "every")
    deliver(means, warehouse, "means")
    wanted, got = hourly(warehouse, "every"), hourly(warehouse, "means")
    assert [row[:4] for row in got] == [row[:4] for row in wanted]
    assert [row[4] for row in got] == pytest.approx([row[4] for row in wanted])
    assert {row[2] for row in got} == {0.25, 0.5, 1}
    # The node's own clouds and alerts see what they always did.
    own = [spool.rows_between(0, 2**62) for spool in (every, means)]
    assert sorted(own[0].times_us) == sorted(own[1].times_us)


def minute(*readings):
    (row,) = mean_of(to_rows(START_US + 5 + np.arange(len(readings)), readings))
    assert row.times_us.tolist() == [START_US]
    return row, {name: cells[0] for name, cells in row.columns.items() if name != "period_s"}


def test_readings_whose_minute_has_not_ended_count_as_waiting():
    spool = spool_of_means()
    spool.append(bytes(8), steady(START_US, 10))
    assert spool.waiting_since_us() == START_US


def test_flagged_readings_are_left_out_unless_there_is_no_other():
    warm = {"pm25": 90.0, "pm25_flag": "warm-up"}
    assert minute(warm, {"pm25": 2.0}, {"pm25": 4.0})[1] == {"pm25": 3, "pm25_samples": 2}
    row, cells = minute(warm, {"pm25": 10.0, "pm25_flag": "stuck"})
    assert cells == {"pm25": 50, "pm25_flag": "warm-up stuck", "pm25_samples": 2}
    assert np.isnan(flags.usable(row, "pm25")).all()
    assert minute({"no2": math.nan, "no2_flag": "poor-fit"})[1] == {"no2_flag": "poor-fit"}


def test_a_correction_of_part_of_a_minute_can_still_be_taken_back():
    damp = {"pm25": 10.0, "pm25_raw": 20.0, "pm25_correction": "kohler"}
    calibrated = {"pm25": 3.0, "pm25_raw": 6.0, "pm25_correction": "cal-2024-01-01"}
    row, cells = minute(damp, calibrated, {"pm25": 2.0})
    assert (cells["pm25"], flags.uncalibrated(row, "pm25")[0]) == (5, 6)
    assert cells["pm25_raw"] == pytest.approx(28 / 3)


def test_a_position_is_one_that_was_visited_and_north_stays_north():
    corner = [(51.0, 0.0), (51.0, 0.01), (51.01, 0.01)]
    _, cells = minute(
        *({"lat": lat, "lon": lon} for lat, lon in corner), {"wd": 350.0}, {"wd": 20.0}
    )
    assert (cells["lat"], cells["lon"], cells["wd"]) == (51.0, 0.01, 5)


def test_more_quantities_than_fit_in_a_row_all_arrive():
    rows = Rows(np.array([START_US]), {f"q{n}": np.ones(1) for n in range(190)})
    parts = [Rows.unpack(part.pack()) for part in mean_of(rows)]
    assert len(parts) == 2 and rows.columns.keys() <= Rows.join(parts).columns.keys()


def test_a_minute_counts_once_through_restarts_and_a_spool_that_goes_back(tmp_path):
    path, warehouse = tmp_path / "spool.db", Warehouse(None)
    for run, first in ((b"first", 0), (b"second", 30)):
        with closing(spool_of_means(path)) as spool:
            spool.append(run, steady(START_US + first * SECOND_US, 30, first))
            assert spool.average_some(START_US + 59 * SECOND_US) == spool.backlog == 0
    shutil.copyfile(path, tmp_path / "before the power cut.db")
    for each in (path, tmp_path / "before the power cut.db"):
        with closing(Spool(each)) as spool:
            assert spool.average_some(START_US + MINUTE_US) == 1
            deliver(spool, warehouse)
            assert [row[3:] for row in hourly(warehouse)] == [(60, 15)]
    with closing(Spool(path)) as spool:
        assert spool.reconcile({}) == 1  # A lost warehouse gets the mean again, and no reading.


def test_a_mean_of_two_sensors_that_a_power_cut_undid_is_not_stored_twice(tmp_path):
    (tmp_path / "live").mkdir()
    warehouse = Warehouse(None)
    with closing(spool_of_means(tmp_path / "live/spool.db")) as spool:
        for second, stream in enumerate([b"b" * 8, b"b" * 8, b"a" * 8]):
            spool.append(stream, steady(0, 3, 15)[second : second + 1])
        shutil.copytree(tmp_path / "live", tmp_path / "synced")
        assert spool.average_some(START_US + MINUTE_US) == 1
        deliver(spool, warehouse)
    with closing(Spool(tmp_path / "synced/spool.db")) as spool:
        assert spool.average_some(START_US + MINUTE_US) == 1
        deliver(spool, warehouse)
    assert [row[3:] for row in hourly(warehouse)] == [(3, 15)]


def test_held_readings_are_averaged_once_dated_and_guesses_stay_apart():
    spool, warehouse = spool_of_means(), Warehouse(None)
    spool.hold(b"old", steady(0, 10, 99), "an earlier boot", START_US)
    spool.hold(b"ahead", steady(0, 10, 99), "an earlier boot", START_US + 1000 * HOUR_US)
    spool.hold(b"new", steady(0, 90), "this boot", 0)
    spool.date_some("this boot", START_US)
    assert spool.average_some(START_US + HOUR_US) == 4
    deliver(spool, warehouse)
    assert [row[3:] for row in hourly(warehouse)] == [(90, 8)]


def test_readings_go_after_a_day_and_the_quota_spares_those_not_yet_averaged(tmp_path):
    with closing(spool_of_means(tmp_path / "spool.db", Quota(1, 0))) as spool:
        for number in range(3):
            spool.append(b"s", steady(START_US + number * MINUTE_US, 60))
        assert spool.average_some(START_US + HOUR_US) == 3
        assert len(spool.rows_between(0, 2**62)) == 180
        spool.average_some(START_US + 25 * HOUR_US)
        assert (len(spool.rows_between(0, 2**62)), spool.backlog) == (0, 3)


@pytest.mark.parametrize("other", [{"thin": True}, {"sensors": [Replay(file="a.csv")]}])
def test_it_is_for_live_sensors_alone(other):
    with pytest.raises(ValueError, match="for live sensors"):
        NodeConfig(minute_means=True, **other)


async def test_a_daemon_delivers_the_mean_when_its_minute_has_ended(grid, nursery):
    class Settable(MachineClock):
        offset_us = START_US - MachineClock().system_us()

        def system_us(self):
            return super().system_us() + self.offset_us

    node, clock = enrol(grid, "a", "--role", "gateway", "--minute-means", no2=7), Settable(True)
    driver = await nursery.start(daemon.serve, node, clock)
    await until(lambda: driver.node.clouds.next_close_us)
    clock.offset_us += 70 * SECOND_US
    await until(lambda: len(exported(grid / "warehouse.db")))
    rows = exported(grid / "warehouse.db")
    assert rows.times_us.tolist() == [START_US]
    assert (rows.numbers("no2")[0], rows.numbers("period_s")[0]) == (7, 60)
