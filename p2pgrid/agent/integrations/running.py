"""Joins a daemon to the integrations that its config asks for."""

import time
from contextlib import ExitStack, closing
from pathlib import Path

import trio

from p2pgrid.agent.config import NodeConfig
from p2pgrid.agent.driver import Driver
from p2pgrid.agent.inspection import Inspector
from p2pgrid.agent.integrations import health, metrics
from p2pgrid.agent.integrations.bulletin import Outlook, pollution_alerts
from p2pgrid.agent.integrations.endpoint import Endpoint
from p2pgrid.agent.integrations.feeds import OwnReadings
from p2pgrid.agent.integrations.latest import Latest, is_heard
from p2pgrid.agent.sampling import Sampler
from p2pgrid.model.deployments import Timeline
from p2pgrid.model.errors import UserError, needs_extra
from p2pgrid.protocol.episodes import Episode
from p2pgrid.protocol.identity import Certificate, Identity
from p2pgrid.protocol.node import Node
from p2pgrid.spool.store import Spool


class Integrations:
    """What the user can put right fails here, at the start. Nothing later stops the daemon."""

    def __init__(
        self, folder: Path, config: NodeConfig, identity: Identity, stack: ExitStack
    ) -> None:
        self._me = me = identity.certificate
        self._delivered = Latest()
        self.note_stored = self._delivered.note
        self._publisher = self._endpoint = None
        if config.mqtt:
            if me.role != "gateway":
                raise UserError(f"[mqtt] in node.toml is for a gateway, and {me.name} is {me.role}")
            with needs_extra("mqtt", "[mqtt] in node.toml"):
                from p2pgrid.agent.integrations.publisher import Publisher
            self._publisher = Publisher(
                config.mqtt, folder, identity.authority_key.hex()[:8], me.name
            )
        if config.metrics:
            self._endpoint = stack.enter_context(closing(Endpoint(config.metrics, folder)))
            self._max_age_s = config.metrics.max_age_s

    def start(
        self,
        nursery: trio.Nursery,
        driver: Driver[Node],
        spool: Spool,
        sampler: Sampler,
        inspector: Inspector,
    ) -> None:
        self._driver, self._sampler, self._inspector = driver, sampler, inspector
        self._own = OwnReadings(spool, driver.lanes["spool"], self._me.name, Latest())
        self._delivered.now_us = self._own.latest.now_us = self._now_us
        if publisher := self._publisher:
            driver.mqtt_problem = lambda: publisher.problem
            nursery.start_soon(publisher.run, self._look, self._delivered.forget)
        if self._endpoint:
            nursery.start_soon(self._endpoint.serve, self._scrape, self._check)

    def _now_us(self) -> int | None:
        """Never a replay's own time, since a recording is not the air now."""
        return self._sampler.now_us if self._sampler.is_live else time.time_ns() // 1000

    def _timeline(self, node: Certificate) -> Timeline:
        return self._driver.node.orders.book.timeline(node.link_key, node.station)

    def _places(self) -> dict[str, str]:
        """The present station of each live node."""
        members, now_us = self._driver.node.members, self._now_us() or time.time_ns() // 1000
        return {
            name: self._timeline(member.certificate).at(now_us).place.station
            for name, member in members.by_name.items()
            if member.is_live and not members.is_revoked(member)
        }

    def _open_episodes(self) -> list[Episode]:
        alerts = self._driver.node.alerts
        episodes = alerts.board.episodes if alerts else []
        return [
            episode for episode in episodes if episode.is_open and not episode.lead.is_dismissed
        ]

    def _look(self) -> Outlook:
        assert self._publisher
        node, places = self._driver.node, self._places()
        stations = self._delivered.stations(self._publisher.config.max_age_s, places)
        return Outlook(
            stations, pollution_alerts(self._open_episodes(), places) if node.alerts else None
        )

    def _check(self) -> health.Checks:
        checks = health.check(self._driver, self._sampler)
        return checks | ({"mqtt": self._publisher.problem} if self._publisher else {})

    async def _scrape(self) -> bytes:
        if self._sampler.sensors:
            await self._own.refresh(self._timeline(self._me))
        samples = [*metrics.of_node(self._inspector.status(), self._check())]
        if self._driver.node.alerts:
            samples += metrics.of_alerts(self._open_episodes())
        places = self._places()

        def render() -> bytes:
            stations = self._own.latest.stations(self._max_age_s, places)
            for station, values in self._delivered.stations(self._max_age_s, places).items():
                # A gateway's own readings come this way too, corrected, unless another takes them.
                if station not in stations or is_heard(values):
                    stations[station] = values
            return metrics.render([*samples, *metrics.of_air(stations)])

        return await trio.to_thread.run_sync(render)
