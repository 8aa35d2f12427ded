"""One node's process. `serve` holds its whole task tree."""

import signal
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from random import Random

import structlog
import trio

from p2pgrid import __version__
from p2pgrid.agent import keys, logs, paths
from p2pgrid.agent.config import NodeConfig, ReplayConfig
from p2pgrid.agent.driver import Driver
from p2pgrid.agent.inspection import Inspector
from p2pgrid.agent.sampling import Sampler, open_sensors
from p2pgrid.files import toml
from p2pgrid.model.nodes import Address
from p2pgrid.model.settings import GridSettings
from p2pgrid.net import control_server
from p2pgrid.net.transport import Transport
from p2pgrid.protocol.links import Contact
from p2pgrid.protocol.node import Leave, Node, Profile
from p2pgrid.protocol.results import Basis
from p2pgrid.protocol.windows import recent_span_us
from p2pgrid.spool.store import Quota, Spool
from p2pgrid.warehouse.writer import Warehouse

_FIRST_REMEMBER_S = 2
_MAX_REMEMBER_S = 3600


def stop_signals() -> list[signal.Signals]:
    is_under_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    return [signal.SIGTERM, signal.SIGINT, *([] if is_under_nohup else [signal.SIGHUP])]


def run(folder: Path) -> None:
    logs.configure()
    try:
        trio.run(_serve_until_signalled, folder)
    except ExceptionGroup as group:
        # Nurseries wrap what is raised in them, and a lone error reads better as itself.
        error: Exception = group
        while isinstance(error, ExceptionGroup) and len(error.exceptions) == 1:
            error = error.exceptions[0]
        raise error from error.__cause__


async def _serve_until_signalled(folder: Path) -> None:
    with trio.open_signal_receiver(*stop_signals()) as signals:
        async with trio.open_nursery() as nursery:
            await nursery.start(serve, folder)
            await anext(signals)
            nursery.cancel_scope.cancel()


async def serve(
    folder: Path, task_status: trio.TaskStatus[Driver] = trio.TASK_STATUS_IGNORED
) -> None:
    """Runs until it is cancelled, and then tells its peers that it has left."""
    config = toml.load(paths.check_node_folder(folder) / paths.NODE_CONFIG, NodeConfig)
    settings = toml.load(folder / paths.GRID_SETTINGS, GridSettings)
    identity = keys.read_identity(folder)
    certificate = identity.certificate
    structlog.contextvars.bind_contextvars(node=certificate.name)
    log = structlog.get_logger()

    with ExitStack() as stack:
        stack.enter_context(paths.locked(folder, "a daemon"))
        sensors = open_sensors(folder, config, certificate.station)
        transport = stack.enter_context(closing(Transport(identity, Address.parse(config.listen))))
        # A replay can outrun its windows, which still need the rows that were delivered.
        is_replay = any(isinstance(sensor, ReplayConfig) for sensor in config.sensors)
        quota = Quota(config.spool_quota_mib << 20, recent_span_us(Basis.of(settings)))
        spool = stack.enter_context(
            closing(Spool(folder / paths.SPOOL, None if is_replay else quota))
        )
        warehouse = None
        if certificate.role == "gateway":
            warehouse = stack.enter_context(closing(Warehouse(folder / config.warehouse)))
        seeds = [Contact(Address.parse(s.address), bytes.fromhex(s.key)) for s in config.seeds]
        profile = Profile(
            identity,
            settings,
            Address.parse(config.advertise) if config.advertise else transport.address,
            config.position,
            has_sensors=bool(sensors),
            seeds=seeds + spool.contacts(),
        )
        driver = Driver(Node(profile, spool, warehouse, trio.current_time(), Random()), transport)
        sampler = Sampler(driver, spool, sensors, settings.replay)
        inspector = Inspector(driver, spool, sampler, settings)
        listener = stack.enter_context(control_server.listening(folder))

        async with trio.open_nursery() as nursery:
            nursery.start_soon(transport.serve)
            nursery.start_soon(driver.keep_time)
            for lane in driver.lanes.values():
                nursery.start_soon(lane.run)
            nursery.start_soon(sampler.run)
            nursery.start_soon(_remember_peers, driver, spool)
            nursery.start_soon(control_server.serve, listener, inspector.answer)
            log.info(
                "started", role=certificate.role, listen=str(transport.address), version=__version__
            )
            task_status.started(driver)
            try:
                await trio.sleep_forever()
            finally:
                driver.handle(Leave())
                log.info("stopped", backlog=spool.backlog)


async def _remember_peers(driver: Driver, spool: Spool) -> None:
    """So that a restarted node finds its way back even if its seeds are gone."""
    pause_s = _FIRST_REMEMBER_S
    while True:
        await trio.sleep(pause_s)
        if contacts := driver.node.links.contacts():
            await driver.lanes["spool"].call(partial(spool.keep_contacts, contacts))
            pause_s = min(4 * pause_s, _MAX_REMEMBER_S)
