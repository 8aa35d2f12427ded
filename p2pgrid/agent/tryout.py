"""Trying a node's sensors for a few seconds, while no daemon has them."""

from functools import partial
from pathlib import Path

import trio

from p2pgrid.agent.config import NodeConfig
from p2pgrid.net.control import Document
from p2pgrid.sensors.catalogue import live_sensors
from p2pgrid.sensors.driver import GPS_TIME, Sample
from p2pgrid.sensors.refinery import Refinery
from p2pgrid.sensors.running import Sensor

# Long enough for a silent device to be called that.
_AT_MOST_S = 17


def try_sensors(folder: Path, config: NodeConfig) -> list[Document]:
    """What `status` would say of each, but for calibrations."""
    sensors = live_sensors(config.sensors, folder)
    refinery = Refinery(config.quality, config.snap_m, keeps_track=False)

    async def record(sensor: Sensor, samples: list[Sample]) -> None:
        samples[-1].values.pop(GPS_TIME, None)
        refinery.refine(sensor, samples[-1], 0, None)

    async def run() -> list[Document]:
        with trio.move_on_after(_AT_MOST_S):
            async with trio.open_nursery() as nursery:
                for sensor in sensors:
                    nursery.start_soon(sensor.run, partial(record, sensor))
                while not all(sensor.readings or sensor.problem for sensor in sensors):
                    await trio.sleep(0.05)
                nursery.cancel_scope.cancel()
        return [sensor.describe(refinery.latest.get(sensor, {})) for sensor in sensors]

    return trio.run(run)
