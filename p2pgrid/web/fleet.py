"""Fleet health, from `status`: through a node's own socket if it is here, or as an operator.

The command `fleet` asks every node, once. A page asks every few seconds, so here one node, the
lookout, says who is alive. The others are asked only for their details, and seldom, since an answer
may cross a metered link. For one thread at a time.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from p2pgrid.agent import keys, paths
from p2pgrid.fleet import operator
from p2pgrid.fleet.census import Census
from p2pgrid.model.errors import UserError
from p2pgrid.net import control
from p2pgrid.net.control import Document, NotAnsweringError

_PATIENCE_S = 2
_SHUNNED_S = 30
_CENSUS_LASTS_S = 60
_TRIED_AFAR = 4
_LOOKOUT_ROLES = "gateway", "static", "mobile"
_DETAILS_LAST_S = {"here": 10, "afar": 60}
_ASKED_AT_ONCE = 50
_LIVE = "alive", "suspect"


class Fleet:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._stack = ExitStack()
        self._session: operator.Session | None = None
        self._rejoin_at = self._reread_at = 0.0
        self._census: Census | None = None
        self._peers: set[tuple[str, bool]] = set()
        self._roll: Document | None = None
        self._foreign: Document = {}
        self._roles: dict[str, str] = {}
        self._shunned_until: dict[str, float] = {}
        self._statuses: dict[str, tuple[float, Document]] = {}
        self._asked_at: dict[str, float] = {}
        self._awaited: dict[str, Future[bytes | None]] = {}
        # Whether the lookout's last answer crossed the network.
        self.is_afar = False

    def close(self) -> None:
        self._stack.close()

    def _here(self) -> dict[str, Path]:
        folders = [self._folder, *paths.node_folders(self._folder)]
        return {f.name: f for f in folders if (f / control.SOCKET_NAME).exists()}

    def _operator(self) -> operator.Session | None:
        """None for a node's own folder, and for a while after the grid could not be joined."""
        may_join = (self._folder / paths.AUTHORITY).exists() or (
            keys.read_identity(self._folder).certificate.role == "operator"
        )
        if may_join and not self._session and time.monotonic() > self._rejoin_at:
            try:
                self._session = self._stack.enter_context(operator.session(self._folder))
            except NotAnsweringError:
                self._rejoin_at = time.monotonic() + _SHUNNED_S
        return self._session

    def _best_first(self, names: Iterable[str]) -> list[str]:
        """A gateway hears from all and is seldom metered. A mobile node knows few others."""
        now = time.monotonic()
        return sorted(
            names,
            key=lambda name: (
                now < self._shunned_until.get(name, 0),
                _LOOKOUT_ROLES.index(self._roles.get(name, "static")),
            ),
        )

    def _lookouts(self) -> Iterator[tuple[str, bool, Callable[[str], Document]]]:
        here = self._here()
        for name in self._best_first(here):
            yield name, False, partial(control.ask, here[name], timeout_s=_PATIENCE_S)
        if session := self._operator():
            for name in self._best_first(session.live())[:_TRIED_AFAR]:
                yield name, True, partial(session.ask, name)

    def ask(self, command: str) -> Document:
        for name, is_afar, ask in self._lookouts():
            self.is_afar, self._ask_lookout = is_afar, ask
            try:
                return ask(command)
            except NotAnsweringError:
                self._shunned_until[name] = time.monotonic() + _SHUNNED_S
        raise NotAnsweringError("no node of the grid answers")

    def _look_out(self) -> Document:
        status = self.ask("status")
        self._roles |= {member["name"]: member["role"] for member in [status, *status["peers"]]}
        return status

    def survey(self, *, with_details: bool) -> Document:
        if not self._roles:
            self._look_out()  # Only an answer tells whom it is best to ask.
        lookout = self._look_out()
        self._keep(lookout["name"], lookout)
        members = self._members(lookout)
        if with_details:
            self._ask_for_details([m["name"] for m in members if m["state"] in _LIVE])
        return {
            "lookout": lookout["name"],
            "gateways": lookout["gateways"],
            "nodes": [self._describe(m) for m in sorted(members, key=lambda m: m["name"])],
        }

    def _members(self, lookout: Document) -> list[Document]:
        """The lookout's peers, and the rest of the census in the words of `fleet`."""
        census, now_us = self._take_census(lookout), time.time_ns() // 1000
        met: dict[str, Document] = {
            peer["name"]: peer | {"state": "revoked"} if peer["revoked"] else peer
            for peer in lookout["peers"]
        }
        met[lookout["name"]] = lookout | {"state": "alive", "revoked": False}
        members, uses = dict(met), Counter(device.name for device in census.nodes)
        # Of those that have had one name, the one in service comes last, and stands.
        for device in sorted(census.nodes, key=lambda device: not device.is_revoked):
            is_foreign = device.link_key.hex() in self._foreign
            state = census.state_of(device, has_answered=False, is_foreign=is_foreign)
            peer = met.get(device.name)
            if peer is None or (peer["revoked"] and uses[device.name] > 1):
                station = census.timeline(device).at(now_us).place.station
                peer = dict.fromkeys(("position", "for_s"))
                peer |= {"name": device.name, "role": device.role, "station": station}
            elif peer["state"] in (*_LIVE, "revoked") or not (device.is_revoked or is_foreign):
                state = peer["state"]
            members[device.name] = peer | {"state": state}
        return list(members.values())

    def _take_census(self, lookout: Document) -> Census:
        """Only the lookout is asked, and for the warehouse's roll only when its peers change."""
        peers = {(peer["name"], peer["revoked"]) for peer in lookout["peers"]}
        if self._census and peers == self._peers and time.monotonic() < self._reread_at:
            return self._census
        if lookout["role"] == "gateway" and (peers != self._peers or self._roll is None):
            with suppress(UserError):
                self._roll = self._ask_lookout("roll")
        if lookout["dropped"]["protocol"]:
            with suppress(UserError):
                self._foreign = self._ask_lookout("vitals")["foreign"]
        self._census, self._peers = Census(self._folder), peers
        self._reread_at = time.monotonic() + _CENSUS_LASTS_S
        if self._roll:
            self._census.take_roll(self._roll)
        return self._census

    def _keep(self, name: str, status: Document) -> None:
        links = [peer["name"] for peer in status["peers"] if peer["linked"]]
        self._asked_at[name] = time.monotonic()
        self._statuses[name] = time.monotonic(), status | {"peers": None, "links": links}

    def _ask_for_details(self, names: list[str]) -> None:
        here, started_at = self._here(), time.monotonic()
        ages_s = {name: started_at - self._asked_at.get(name, -1e9) for name in names}
        due = [n for n in names if ages_s[n] > _DETAILS_LAST_S["here" if n in here else "afar"]]
        for name in sorted(due, key=ages_s.__getitem__, reverse=True)[:_ASKED_AT_ONCE]:
            if time.monotonic() > started_at + _PATIENCE_S:
                break
            self._asked_at[name] = started_at
            with suppress(UserError):
                if name in here:
                    self._keep(
                        name, control.ask(here[name], "status", _PATIENCE_S, only_linked=True)
                    )
                elif session := self._operator():
                    self._awaited[name] = session.submit(name, "status", only_linked=True)
        for name, future in list(self._awaited.items()):
            with suppress(TimeoutError, UserError):
                reply = future.result(max(0, started_at + _PATIENCE_S - time.monotonic()))
                del self._awaited[name]
                if reply:
                    self._keep(name, control.understand(reply))

    def _describe(self, member: Document) -> Document:
        node = {key: member[key] for key in ("name", "role", "station", "position", "state")}
        node["unseen_s"] = {"alive": 0, "revoked": None}.get(node["state"], member.get("for_s"))
        if member["name"] not in self._statuses or node["state"] == "revoked":
            return node | {"details": None}
        heard_at, status = self._statuses[member["name"]]
        copied = "version", "uptime_s", "clock", "backlog", "lost", "links", "gateway", "route"
        details = {key: status[key] for key in (*copied, "problems")}
        details["sensors"] = [
            {key: sensor[key] for key in ("name", "age_s", "summary", "problem")}
            for sensor in status["sensors"]
        ]
        return node | {"details": details | {"age_s": round(time.monotonic() - heard_at, 1)}}
