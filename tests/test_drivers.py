"""Real daemons on pseudo-terminals that play captured frames and NMEA logs, and a real gpsd."""

import random
import shutil
import socket
import sqlite3
import subprocess
import time
from contextlib import ExitStack, closing
from pathlib import Path

import pandas as pd
import pytest
from conftest import need
from devices import Line, add_sensors, iio_device
from hypothesis import given
from hypothesis import strategies as st
from pms.core import Sensor
from processes import enrol, output, started
from testbed import ask, eventually

from p2pgrid.model.units import from_ppb
from p2pgrid.sensors import config, iio, particles
from p2pgrid.sensors.driver import SensorError
from p2pgrid.sensors.particles import Frames

MODELS = {
    "PMSx003": {"driver": "pms5003"},
    "PMS5003T": {"driver": "pms5003", "model": "5003T"},
    "PMS3003": {"driver": "pms5003", "model": "3003"},
    "SDS01x": {"driver": "sds011"},
    "SPS30": {"driver": "sps30"},
}
OUR_NAMES = {"pm01": "pm1", "pm04": "pm4", "rhum": "rh"} | {
    f"raw{size}": f"pm{int(size)}_cf1" for size in ("01", "25", "10")
}
# How many valid fixes each log has, and the first and the last.
LOGS = {
    "bt451": (13, 30.500001, 40.500000, 30.483254, 40.509324),
    "neo-m8n": (23, 30.500000, -40.500000, 30.499973, -40.499982),
    "mt3339": (30, 30.500000, -40.500000, 30.499985, -40.499997),
    "humminbird-M37": (17, 44.435217, -71.675993, 44.435365, -71.674942),
}


@pytest.fixture(scope="module")
def frames(real_data):
    table = pd.read_csv(real_data / "serial/frames.csv", dtype=str).set_axis([0, 1, 2], axis=1)
    return {model: list(map(bytes.fromhex, table[table[1] == model][2])) for model in MODELS}


def streams(grid):
    """Each sensor's stored rows, with only the columns that it fills."""
    with closing(sqlite3.connect(grid / "warehouse.db")) as db:
        rows = pd.read_sql("SELECT * FROM node_readings ORDER BY seq", db)
    parts = [part.dropna(axis=1, how="all") for _, part in rows.groupby("stream_id")]
    return sorted(parts, key=lambda part: part.time.iloc[0])


def sensors_of(folder):
    return {sensor["name"]: sensor for sensor in ask(folder).get("sensors", [])}


def is_stored(folder):
    status = ask(folder)
    return status["sampled"] and not status["backlog"]


def test_captured_frames_are_stored_through_noise_splits_and_an_unplug(grid, real_data, frames):
    node, rng = enrol(grid, "hub", "--role", "gateway"), random.Random(1)
    lines = {model: Line(grid / model) for model in MODELS}
    for model, table in MODELS.items():
        more = {"name": model, "port": str(lines[model].path), "every_s": 0.05, "warm_up_s": 0}
        add_sensors(node, table | more)

    def play(first, end):
        for model, line in lines.items():
            commands = Sensor[model].Commands
            line.wait_for(commands.passive_read.command)
            assert line.heard.startswith(commands.wake.command)
            assert commands.passive_mode.command in line.heard
        eventually(lambda: len(sensors_of(node)) == 5)
        for index in range(first, end):
            for model, line in lines.items():
                frame = frames[model][index]
                damaged = frame[:6] + bytes([frame[6] ^ 1]) + frame[7:]
                line.write(
                    rng.randbytes(9) + damaged + frame[:5] + frame[: (cut := rng.randrange(10))]
                )
                time.sleep(0.01)
                line.write(frame[cut:])
            eventually(
                lambda n=index + 1: {s["readings"] for s in sensors_of(node).values()} == {n}
            )
            time.sleep(0.25)  # A PMS3003 is heard once for each time that it would be asked.

    with started("run", node):
        play(0, 5)
        for line in lines.values():
            line.unplug()
        eventually(lambda: len(ask(node)["problems"]) == 5)
        for line in lines.values():
            line.plug()
        play(5, 10)
        eventually(lambda: is_stored(node))
        assert ask(node)["problems"] == []
        assert min(sensor["rejected"] for sensor in sensors_of(node).values()) >= 10
        assert "PM2.5" in output("status", node)
    stored = streams(grid)
    for model in MODELS:
        expected = pd.read_csv(real_data / f"serial/{model}_decoded.csv", skipinitialspace=True)
        expected = expected.drop(columns="time").rename(columns=OUR_NAMES)
        columns = {"time", "station", "node", "stream_id", "seq", *expected}
        (rows,) = (rows for rows in stored if set(rows) == columns)
        assert rows[expected.columns].to_numpy() == pytest.approx(expected.to_numpy(), abs=0.051)


@pytest.mark.parametrize("model", MODELS)
@given(data=st.data())
def test_frames_are_found_however_the_bytes_are_cut(frames, model, data):
    def decoded(chunks):
        kind = type(config.from_option(MODELS[model]["driver"]))
        finder = Frames(kind(**{k: v for k, v in MODELS[model].items() if k != "driver"}))
        return [values for chunk in chunks for values in finder.feed(chunk) if values]

    noise = st.binary(max_size=6) | st.sampled_from([frames[model][0][:n] for n in range(1, 8)])
    stream = b"".join(data.draw(noise) + frame for frame in frames[model]) + bytes(100)
    size = data.draw(st.integers(1, 80))
    whole = decoded(frames[model])
    assert len(whole) == 10
    assert decoded(stream[start : start + size] for start in range(0, len(stream), size)) == whole


def test_a_frame_of_zeros_is_clean_air_and_an_sps30s_fault_is_noticed(frames):
    zeros = bytes.fromhex("aac00000000058d931ab")
    assert list(Frames(config.Sds011()).feed(zeros)) == [{"pm25": 0, "pm10": 0}]
    finder = Frames(config.Sps30())
    assert (len(list(finder.feed(frames["SPS30"][0]))), finder.reports_a_fault) == (1, False)
    assert list(finder.feed(frames["SPS30"][0].replace(b"\x03\x00", b"\x03\x80", 1))) == []
    assert finder.reports_a_fault


def test_a_frame_that_was_not_asked_for_does_not_make_later_readings_stale(tmp_path, frames):
    line, (stray, answer) = Line(tmp_path / "usb"), frames["PMSx003"][0:10:9]
    sensor = config.Pms5003(port=str(line.path), every_s=0.5, warm_up_s=0)
    (expected,), (stale,) = (Frames(sensor).feed(frame) for frame in (answer, stray))
    with closing(particles.samples(sensor)) as samples:
        next(samples)
        line.write(stray)
        next(filter(None, samples))
        line.write(stray)
        while line.listen().count(Sensor["PMSx003"].Commands.passive_read.command) < 2:
            assert not next(samples)
        line.write(answer)
        assert next(filter(None, samples)).values == expected != stale
    line.unplug()


def test_a_duty_cycle_rests_the_fan_and_flags_each_warm_up(grid, frames):
    node, line = enrol(grid, "hub", "--role", "gateway"), Line(grid / "usb")
    cycle = {"every_s": 0.1, "warm_up_s": 0.5, "measure_s": 0.6, "sleep_s": 0.5}
    add_sensors(node, {"driver": "sds011", "port": str(line.path), **cycle})
    commands, answered = Sensor["SDS011"].Commands, 0
    with started("run", node):
        ends_at = time.monotonic() + 30
        while line.listen(0.02).count(commands.sleep.command) < 2:
            assert time.monotonic() < ends_at
            if line.heard.count(commands.passive_read.command) > answered:
                answered += 1
                line.write(frames["SDS01x"][0])
        eventually(lambda: is_stored(node))
    asleep = line.heard.split(commands.sleep.command)[1]
    assert asleep.startswith(commands.wake.command)
    (rows,) = streams(grid)
    is_warming = rows["pm25_flag"] == "warm-up"
    assert is_warming[is_warming != is_warming.shift()].tolist() == [True, False, True, False]


def test_a_buss_fixes_are_stored_from_nmea_and_through_gpsd(grid, real_data):
    need(shutil.which("gpsd"), "install gpsd")
    hub, bus = enrol(grid, "hub", "--role", "gateway"), enrol(grid, "bus", "--role", "mobile")
    settings = (bus / "grid.toml").read_text()
    (bus / "grid.toml").write_text(
        settings.replace("upload_interval_s = 10.0", "upload_interval_s = 0.3")
    )
    lines = {name: Line(grid / name) for name in [*LOGS, "gpsd"]}
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
    add_sensors(bus, *({"driver": "nmea", "name": n, "port": str(lines[n].path)} for n in LOGS))
    add_sensors(bus, {"driver": "gpsd", "host": "127.0.0.1", "port": port})

    def play(name, log, pause_s):
        for sentence in (real_data / f"gps/{log}.nmea").read_bytes().splitlines(keepends=True):
            lines[name].write(sentence[:20])
            time.sleep(pause_s)
            lines[name].write(sentence[20:])

    with ExitStack() as stack:
        command = ["gpsd", "-N", "-n", "-b", "-S", str(port), str(lines["gpsd"].path.resolve())]
        gpsd = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
        stack.callback(gpsd.terminate)
        stack.enter_context(started("run", hub))
        stack.enter_context(started("run", bus))
        eventually(lambda: ask(bus).get("gateway"))
        time.sleep(1)  # Opening a port throws away what came before.
        for name, (count, *_) in LOGS.items():
            lines[name].write(
                b"\xff\x00$GPRMC,202641.000,A,1029.9999,N,04030.0000,W,,,130415,,,D*73\r\n"
            )
            play(name, name, 0.001)
            eventually(lambda name=name, count=count: sensors_of(bus)[name]["readings"] == count)
            assert sensors_of(bus)[name]["rejected"] == 1
        play("gpsd", "mt3339", 0.01)
        eventually(lambda: sensors_of(bus)["gpsd"]["readings"] >= 29)
        gpsd.terminate()
        eventually(lambda: sensors_of(bus)["gpsd"]["problem"])
        eventually(lambda: is_stored(bus))
    *direct, relayed = (rows[["lat", "lon"]].to_numpy() for rows in streams(grid))
    for fixes, (count, *ends) in zip(direct, LOGS.values(), strict=True):
        assert (len(fixes), *fixes[[0, -1]].flat) == pytest.approx((count, *ends), abs=1e-6)
    assert relayed == pytest.approx(direct[2][-len(relayed) :], abs=1e-6)


PLUGINS = """
import time

def steady(level):
    while True:
        yield {"NO2_ppb": level, "lat": 51.52034, "lon": -0.01987}
        time.sleep(0.05)

def hung():
    time.sleep(3600)
    yield

def broken():
    raise SystemExit("no such pin")
"""


def test_a_driver_from_another_package_works_beside_others_that_hang_and_fail(grid, monkeypatch):
    node, site = enrol(grid, "hub", "--role", "gateway"), grid / "site"
    (info := site / "acme-1.dist-info").mkdir(parents=True)
    (site / "acme.py").write_text(PLUGINS)
    (info / "METADATA").write_text("Name: acme\nVersion: 1\n")
    points = "".join(f"{name} = acme:{name}\n" for name in ("steady", "hung", "broken"))
    (info / "entry_points.txt").write_text(f"[p2pgrid.drivers]\n{points}")
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=":")
    path = node / "node.toml"
    path.write_text(path.read_text().replace("snap_m = 0.0", "snap_m = 500"))
    add_sensors(node, *({"driver": "plugin", "plugin": name} for name in ("hung", "broken", "x")))
    add_sensors(node, {"driver": "plugin", "plugin": "steady", "options": {"level": 10}})
    with started("run", node) as daemon:
        eventually(lambda: len(ask(node).get("problems", [])) == 2 and is_stored(node))
        sensors = sensors_of(node)
        assert "no such pin" in sensors["broken"]["problem"]
        assert sensors["x"]["problem"].endswith("broken, hung, steady")
        assert sensors["steady"]["latest"]["no2"] == pytest.approx(19.125, abs=0.001)
        (node / "calibrations.toml").write_text(
            '[[calibrations]]\nquantity = "NO2"\nsince = 2020-01-01T00:00:00Z\nslope = 2\n'
        )
        eventually(lambda: "no2_raw" in sensors_of(node)["steady"]["latest"])
        eventually(lambda: "no2_raw" in streams(grid)[0])
        position = ask(node)["position"]
        daemon.terminate()
        assert daemon.wait(10) == 0
    last = streams(grid)[0].iloc[-1]
    assert (last.no2, last.no2_correction) == (pytest.approx(2 * last.no2_raw), "cal-2020-01-01")
    assert [last.lat, last.lon] == position == pytest.approx([51.52034, -0.01987], abs=0.004)
    assert b"51.52034" not in output("export", grid).encode()


def test_the_simulated_spectrometer_feeds_the_warehouse_with_uncertainties(grid):
    node = enrol(grid, "hub", "--role", "gateway")
    shutil.copy(Path(__file__).parents[1] / "configs/gusto.toml", node)
    add_sensors(node, {"driver": "gusto"})
    with started("run", node):
        eventually(lambda: ask(node).get("sampled", 0) >= 2 and is_stored(node))
    (rows,) = streams(grid)
    gases = ["so2", "no", "no2", "o3", "nh3", "benzene"]
    assert rows[gases].notna().all(axis=None)
    assert (rows[[f"{gas}_sd" for gas in gases] + ["synthetic"]] > 0).all(axis=None)


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    monkeypatch.setattr(iio, "DEVICES", tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("chip", "rh", "pressure"),
    [("bme280", "48250", "100.812000000"), ("bme680", "48.250000000", "1008.120000000")],
)
def test_weather_chips_give_the_same_units_whatever_the_kernel_uses(kernel, chip, rh, pressure):
    files = {"in_temp_input": -3250, "in_humidityrelative_input": rh, "in_pressure_input": pressure}
    with pytest.raises(SensorError, match=f"dtoverlay=i2c-sensor,{chip}"):
        iio.weather(config.from_option(chip))
    iio_device(kernel, 0, "cpu_thermal", "10")
    iio_device(kernel, 1, chip, "76", **files)
    expected = {"temp": -3.25, "rh": 48.25, "pressure": 1008.12}
    assert next(iio.weather(config.from_option(chip))).values == expected
    iio_device(kernel, 2, chip, "77", **files | {"in_temp_input": 1000})
    with pytest.raises(SensorError, match="0x76, 0x77"):
        iio.weather(config.from_option(chip))
    second = type(config.from_option(chip))(device="0x77")
    assert next(iio.weather(second)).values["temp"] == 1


def test_gas_cells_go_from_millivolts_to_the_warehouse_and_survive_a_lost_converter(grid, kernel):
    millivolts = [230 + 0.25 * 40 + 5, 235 + 5, 220 + 0.4 * 30 + 0.5 * 40, 0]
    files = {f"in_voltage{n}_raw": round(mv / 0.125) for n, mv in enumerate(millivolts)}
    files |= {f"in_voltage{n}_scale": "0.125000000" for n in range(4)}
    device, node = (
        iio_device(kernel, 0, "ads1015", "48", **files),
        enrol(grid, "a", "--role", "gateway"),
    )
    ozone = {"gas": "O3", "working": 2, "working_zero_mv": 220, "mv_per_ppb": 0.4}
    no2 = {"gas": "no2", "working": 0, "working_zero_mv": 230, "mv_per_ppb": 0.25}
    cells = [ozone | {"no2_mv_per_ppb": 0.5}, no2 | {"auxiliary": 1, "auxiliary_zero_mv": 235}]
    table = {"driver": "ads1115", "device": str(device), "every_s": 0.1, "warm_up_s": 0}
    add_sensors(node, table | {"cells": cells})
    with started("run", node):
        eventually(lambda: ask(node).get("sampled"))
        device.rename(kernel / "gone")
        eventually(lambda: ask(node)["problems"])
        (kernel / "gone/in_voltage0_raw").write_text("32767")
        (kernel / "gone").rename(device)
        eventually(lambda: "no2_flag" in streams(grid)[0] if is_stored(node) else False)
    first, last = (streams(grid)[0].iloc[n] for n in (0, -1))
    assert (first.no2, first.o3) == pytest.approx((from_ppb("no2", 40), from_ppb("o3", 30)), 1e-5)
    assert (first.no2_working_mv, first.no2_auxiliary_mv) == (245, 240)
    assert (last.no2_flag, last.o3_flag) == ("out-of-range", "out-of-range")
