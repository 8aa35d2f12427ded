"""From a [[sensors]] table to its driver. Each is imported only if it is used, to stay light."""

import importlib
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from p2pgrid.sensors import config as kinds
from p2pgrid.sensors.command import CommandSensor
from p2pgrid.sensors.driver import Samples, SensorError, sample_of
from p2pgrid.sensors.running import DeviceSensor, Sensor

ENTRY_POINTS = "p2pgrid.drivers"


def live_sensors(configs: Sequence[kinds.SensorConfig], folder: Path) -> list[Sensor]:
    sensors: list[Sensor] = []
    taken: Counter[str] = Counter()
    for config in configs:
        if isinstance(config, kinds.Particles):
            # Before any plugin's thread could import its stand-ins. Its own thread reports failure.
            with suppress(Exception):
                importlib.import_module("p2pgrid.sensors.particles")
        if isinstance(config, kinds.Live):
            name = config.name or (
                config.plugin if isinstance(config, kinds.Plugin) else config.driver
            )
            taken[name] += 1
            name += f"-{taken[name]}" if taken[name] > 1 else ""
            sensors.append(
                CommandSensor(name, config, folder)
                if isinstance(config, kinds.Command)
                else DeviceSensor(name, config, partial(_start, config, folder))
            )
    return sensors


def _start(config: kinds.Live, folder: Path) -> Samples:
    from p2pgrid.sensors import gps, iio

    match config:
        case kinds.Particles():
            from p2pgrid.sensors import particles

            return particles.samples(config)
        case kinds.Bme280():
            return iio.weather(config)
        case kinds.Ads1115():
            return iio.gas_cells(config)
        case kinds.Nmea():
            return gps.nmea(config)
        case kinds.Gpsd():
            return gps.gpsd(config)
        case kinds.Gusto():
            from p2pgrid.sensors import gusto

            return gusto.samples(folder / config.setup)
    assert isinstance(config, kinds.Plugin)
    return _plugin(config)


def _plugin(config: kinds.Plugin) -> Samples:
    from importlib.metadata import entry_points

    installed = entry_points(group=ENTRY_POINTS)
    if config.plugin not in installed.names:
        there = ", ".join(sorted(installed.names)) or "none"
        raise SensorError(
            f"no package with the driver {config.plugin} is installed. It has: {there}"
        )
    for fields in installed[config.plugin].load()(**config.options):
        yield None if fields is None else sample_of(fields)
