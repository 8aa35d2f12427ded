"""One node's process. `serve` holds its whole task tree."""

import resource
import signal
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING

import structlog
import trio

from p2pgrid import __version__
from p2pgrid.agent import (
    alerting,
    books,
    keys,
    logs,
    paths,
    pushable,
    quarantine,
    revocations,
    systemd,
    whereabouts,
)
from p2pgrid.agent.config import NOWHERE, NodeConfig, check_together
from p2pgrid.agent.driver import Driver
from p2pgrid.agent.inspection import Inspector
from p2pgrid.agent.patterns import Patterns
from p2pgrid.agent.recordings import open_recordings
from p2pgrid.agent.sampling import Sampler
from p2pgrid.agent.snapshots import Snapshots
from p2pgrid.agent.steward import Steward
from p2pgrid.agent.vitals import Vitals
from p2pgrid.files import toml
from p2pgrid.model.errors import UserError, describe
from p2pgrid.model.nodes import Address
from p2pgrid.model.rows import Rows
from p2pgrid.model.settings import GridSettings
from p2pgrid.net import control_server
from p2pgrid.net.transport import Transport
from p2pgrid.protocol.events import Leave
from p2pgrid.protocol.identity import Identity
from p2pgrid.protocol.node import Node, Profile, Stores
from p2pgrid.protocol.results import Basis
from p2pgrid.sensors.clock import MachineClock
from p2pgrid.sensors.config import Replay
from p2pgrid.spool.quota import Quota
from p2pgrid.spool.store import Spool
from p2pgrid.warehouse.location import locate

if TYPE_CHECKING:
    from p2pgrid.warehouse.writer import Warehouse

# With a second for the sync itself, a power cut loses at most 10 s of readings.
SYNC_EVERY_S = 9
_OPEN_FILES = 4096
_FIRST_REMEMBER_S = 2
_MAX_REMEMBER_S = 3600
_DRAIN_S = 10
_GOODBYE_S = 0.15


def stop_signals() -> list[signal.Signals]:
    is_under_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    return [signal.SIGTERM, signal.SIGINT, *([] if is_under_nohup else [signal.SIGHUP])]


def run(folder: Path) -> None:
    logs.configure()
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    try:
        trio.run(_serve_until_signalled, folder)
    except ExceptionGroup as group:
        error = _unwrapped(group)
        raise error from error.__cause__


def _unwrapped(error: Exception) -> Exception:
    """Nurseries wrap what is raised in them, and a lone error reads better as itself."""
    while isinstance(error, ExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error


async def _serve_until_signalled(folder: Path) -> None:
    with trio.open_signal_receiver(*stop_signals()) as signals:
        async with trio.open_nursery() as nursery:
            await nursery.start(serve, folder)
            await anext(signals)
            nursery.cancel_scope.cancel()


async def serve(
    folder: Path,
    clock: MachineClock | None = None,
    task_status: trio.TaskStatus[Driver[Node]] = trio.TASK_STATUS_IGNORED,
) -> None:
    """Runs until it is cancelled, and then tells its peers that it has left."""
    identity = keys.read_identity(paths.check_node_folder(folder))
    structlog.contextvars.bind_contextvars(node=identity.certificate.name)

    def started(driver: Driver[Node]) -> None:
        nonlocal task_status
        task_status.started(driver)
        task_status = trio.TASK_STATUS_IGNORED

    with paths.locked(folder, "a daemon"), logs.kept_in(folder):
        while True:
            steward = Steward(folder)
            try:
                await _serve_settings(folder, identity, steward, clock, started)
            except Exception as group:
                if not steward.is_on_trial:
                    raise
                error = _unwrapped(group)
                cause = describe(error) if isinstance(error, UserError | OSError) else repr(error)
                steward.undo(f"the node could not run with it: {cause}")


async def _serve_settings(
    folder: Path,
    identity: Identity,
    steward: Steward,
    clock: MachineClock | None,
    started: Callable[[Driver[Node]], None],
) -> None:
    """Returns when pushed settings are to take the place of those that it read."""
    config = toml.load(folder / paths.NODE_CONFIG, NodeConfig)
    settings = toml.load(folder / paths.GRID_SETTINGS, GridSettings)
    log = structlog.get_logger()
    if difference := pushable.unpushed(folder, settings):
        log.warning("the grid's settings are not this node's", problem=difference)

    with ExitStack() as stack:
        recordings = open_recordings(folder, config, identity.certificate.station)
        integrations = None
        if config.metrics or config.mqtt:
            from p2pgrid.agent.integrations.running import Integrations

            integrations = Integrations(folder, config, identity, stack)
        watch = integrations.note_stored if integrations else None
        driver, spool, warehouse = _assemble(
            folder, config, settings, identity, steward, stack, watch
        )
        steward.attach(driver, config, settings)
        clock = clock or MachineClock(is_always_right=config.clock == "system")
        sampler = Sampler(driver, spool, folder, config, recordings, settings.replay, clock)
        vitals = Vitals(driver, spool, warehouse, sampler, steward)
        inspector = Inspector(driver, spool, sampler, vitals, folder, config, settings)
        listener = stack.enter_context(control_server.listening(folder))

        async with trio.open_nursery() as nursery:
            nursery.start_soon(driver.transport.serve)
            nursery.start_soon(driver.run)
            for lane in driver.lanes.values():
                nursery.start_soon(lane.run)
            sampling, has_stopped_sampling = trio.CancelScope(), trio.Event()
            nursery.start_soon(_sample, sampler, sampling, has_stopped_sampling)
            nursery.start_soon(vitals.watch_clock)
            every_s = settings.gossip.probe_interval_s
            nursery.start_soon(whereabouts.follow, driver, sampler, config, every_s)
            nursery.start_soon(_sync_spool, driver, spool)
            nursery.start_soon(_remember_peers, driver, spool)
            places = [folder]
            if driver.node.intake and isinstance(place := locate(config.warehouse, folder), Path):
                places.append(place)
                inspector.snapshots = Snapshots(place, identity)
                nursery.start_soon(inspector.snapshots.run)
            nursery.start_soon(quarantine.serve, driver.node, folder, settings)
            if settings.alerts.enabled:
                check_s = settings.gossip.probe_interval_s
                nursery.start_soon(alerting.check, driver, sampler, places, check_s)
            nursery.start_soon(Patterns(driver, folder, settings).run)
            nursery.start_soon(control_server.serve, listener, inspector.answer)
            nursery.start_soon(driver.answer_operators, inspector.answer)
            if integrations:
                integrations.start(nursery, driver, spool, sampler, inspector)
            listen = str(driver.transport.address or NOWHERE)
            log.info("started", role=identity.certificate.role, listen=listen, version=__version__)
            if spool.set_aside:
                log.error(
                    "the spool was damaged", kept_as=str(spool.set_aside), saved=spool.backlog
                )
            nursery.start_soon(systemd.feed_watchdog)
            systemd.notify("READY=1")
            started(driver)
            try:
                await steward.run()
                # No reading that a sensor has given may be lost to a change of settings.
                sampling.cancel()
                with trio.move_on_after(_DRAIN_S):
                    await has_stopped_sampling.wait()
                    await driver.lanes["spool"].call(spool.sync)
                nursery.cancel_scope.cancel()
            finally:
                driver.handle(Leave())
                # A peer that finds the link closed before it has read the goodbye loses it.
                with trio.CancelScope(shield=True):
                    await trio.sleep(_GOODBYE_S)
                log.info("stopped", backlog=spool.backlog)


async def _sample(sampler: Sampler, scope: trio.CancelScope, has_stopped: trio.Event) -> None:
    with scope:
        await sampler.run()
    has_stopped.set()


def _assemble(
    folder: Path,
    config: NodeConfig,
    settings: GridSettings,
    identity: Identity,
    steward: Steward,
    stack: ExitStack,
    watch_stored: Callable[[str, str, Rows], None] | None,
) -> tuple[Driver[Node], Spool, "Warehouse | None"]:
    certificate, revoked = identity.certificate, revocations.read(folder, identity.authority_key)
    if certificate.role == "operator":
        raise UserError(
            f"{folder} is an operator's folder. Try: p2pgrid status {folder} --node NAME"
        )
    if certificate.link_key in revocations.keys_of(revoked):
        raise UserError(f"{certificate.name} is revoked: delete {folder} and enrol it again")
    check_together(config, settings, certificate.role)
    transport = stack.enter_context(closing(Transport(identity, config.listen_address)))
    # A replay can outrun its windows, which still need the rows that were delivered.
    is_replay = settings.replay or any(isinstance(sensor, Replay) for sensor in config.sensors)
    quota = Quota(config.spool_quota_mib << 20, Basis.of(settings).recent_span_us)
    spool = Spool(folder / paths.SPOOL, None if is_replay else quota, is_thin=config.thin)
    warehouse = None
    if certificate.role == "gateway":
        from p2pgrid.warehouse.writer import Warehouse

        warehouse = Warehouse(locate(config.warehouse, folder), watch_stored)
    advertised = Address.parse(config.advertise) if config.advertise else transport.address
    remembered = [] if steward.needs_seeds_alone else spool.contacts
    profile = Profile(
        identity,
        settings,
        [*(seed.contact for seed in config.seeds), *remembered],
        advertised if transport.address else None,
        config.position and config.position.snapped(config.snap_m),
        has_sensors=bool(config.sensors),
        is_metered=config.metered,
        capacity=config.capacity,
        revocations=revoked,
        book=books.read(folder, identity.authority_key),
    )
    call = None
    if settings.alerts.webhook:
        from p2pgrid.net import webhook

        call = partial(webhook.call, settings.alerts.webhook)
    stores = Stores(spool, warehouse, partial(revocations.write, folder), call)
    driver = Driver(Node(profile, stores, trio.current_time(), Random()), transport)
    driver.lanes["spool"].recover = spool.recover
    stack.callback(driver.lanes["spool"].close_after_job, spool.close)
    if warehouse:
        stack.callback(driver.lanes["warehouse"].close_after_job, warehouse.close)
    return driver, spool, warehouse


async def _sync_spool(driver: Driver[Node], spool: Spool) -> None:
    while True:
        await trio.sleep(SYNC_EVERY_S)
        await driver.lanes["spool"].call(spool.sync)


async def _remember_peers(driver: Driver[Node], spool: Spool) -> None:
    """So that a restarted node finds its way back even if its seeds are gone."""
    pause_s = _FIRST_REMEMBER_S
    while True:
        await trio.sleep(pause_s)
        if contacts := driver.node.links.contacts():
            await driver.lanes["spool"].call(partial(spool.keep_contacts, contacts))
            pause_s = min(4 * pause_s, _MAX_REMEMBER_S)
