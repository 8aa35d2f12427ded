"""Running a swarm: start its agents, restart any that die, and see when the job is done."""

import importlib
import os
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path

import msgspec

from p2pgrid.agent import daemon, paths
from p2pgrid.agent.enrolment import Enrolled
from p2pgrid.model.errors import StorageError, UserError
from p2pgrid.model.settings import GridSettings
from p2pgrid.net import control
from p2pgrid.net.control import Document
from p2pgrid.protocol.results import Basis
from p2pgrid.scenario.script import ROLES, Script, prepare
from p2pgrid.swarm import staging
from p2pgrid.swarm.config import MAX_STATIONS, SwarmConfig
from p2pgrid.swarm.forks import Forks, apart
from p2pgrid.warehouse.location import Location, public_name
from p2pgrid.warehouse.reader import UnreadableError, reading
from p2pgrid.warehouse.writer import Warehouse

LOG = "agent.log"
_DEFAULT_PARENT = Path("grids")
_MAX_CRASHES = 3
_CHECK_EVERY_S = 0.05
_ANSWER_WITHIN_S = 3
_NODE_NICENESS = 5
# Every agent would otherwise load these for itself, after the fork.
_LOADED_ON_FIRST_USE = "numpy.ma", "encodings.idna", "encodings.utf_8_sig"


@contextmanager
def launch(
    config: SwarmConfig, grid: Path | None, tell: Callable[[str], None]
) -> Iterator["Swarm"]:
    with ExitStack() as stack:
        script = apart("reading the data", partial(prepare, config, MAX_STATIONS, tell))
        if grid is None:
            _DEFAULT_PARENT.mkdir(exist_ok=True)
            grid = Path(
                tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=_DEFAULT_PARENT)
            )
        warehouse = staging.warehouse_of(grid, config)
        if config.warehouse:
            apart("checking the warehouse", partial(_check_warehouse, warehouse))
        staging.claim(grid, script)
        stack.enter_context(paths.locked(grid, "a swarm"))
        ports = stack.enter_context(ExitStack())
        settings, agents = staging.stage(grid, config, script, ports)
        forks = stack.enter_context(closing(Forks()))
        swarm = Swarm(grid, warehouse, script, settings, agents, forks, ports, tell)
        tell(f"{len(agents)} agents in {grid / paths.NODES} play {script.source}")
        swarm.start()
        yield swarm


def _check_warehouse(where: Location) -> None:
    """A gateway would wait for it for ever. Someone at a terminal would rather be told."""
    try:
        with closing(Warehouse(where)) as warehouse:
            warehouse.identify()
    except StorageError as error:
        raise UserError(f"cannot use the warehouse {public_name(where)}: {error}") from error


class Swarm:
    def __init__(
        self,
        grid: Path,
        warehouse: Location,
        script: Script,
        settings: GridSettings,
        agents: list[Enrolled],
        forks: Forks,
        ports: ExitStack,
        tell: Callable[[str], None],
    ) -> None:
        self.grid = grid
        self._warehouse = warehouse
        self._script = script._replace(parts=[])
        self._basis = Basis.of(settings)
        self._agents = agents
        self._forks = forks
        self._ports = ports
        self._tell = tell
        self._running: dict[int, Enrolled] = {}
        self._crashes: Counter[Path] = Counter()
        self._restarts = 0
        self._problem: str | None = None
        self._started_at = time.monotonic()

    def start(self) -> None:
        for module in _LOADED_ON_FIRST_USE:
            importlib.import_module(module)
        for agent in self._agents:
            self._fork(agent)
            # The others join through the gateways, and a refused dial would cost them seconds.
            while agent.certificate.role == "gateway" and not self._ask(agent, "progress"):
                self._pause(0.01)

    def _fork(self, agent: Enrolled) -> None:
        self._running[self._forks.start(partial(self._be_agent, agent))] = agent

    def _be_agent(self, agent: Enrolled) -> None:
        self._ports.close()
        with (agent.folder / LOG).open("a") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
        if agent.certificate.role != "gateway":
            os.nice(_NODE_NICENESS)  # Everyone waits for the gateway, so it goes first.
            if sys.platform == "linux":
                # Each message would otherwise take the core from a node that is at work.
                with suppress(OSError):  # A sandbox may forbid it.
                    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        daemon.run(agent.folder)

    def _pause(self, seconds: float) -> None:
        time.sleep(seconds)
        for pid, status in self._forks.reap().items():
            agent = self._running.pop(pid)
            name, log = agent.certificate.name, agent.folder / LOG
            self._crashes[agent.folder] += status > 0
            if self._crashes[agent.folder] >= _MAX_CRASHES:
                last_line = log.read_text(encoding="utf-8").splitlines()[-1]
                raise UserError(f"{name} keeps failing: {last_line} (see {log})")
            self._tell(f"{name} died, and is being restarted")
            self._restarts += 1
            self._fork(agent)

    def _ask(self, agent: Enrolled, command: str) -> Document | None:
        try:
            return control.ask(agent.folder, command, _ANSWER_WITHIN_S)
        except control.NotAnsweringError:
            return None

    def stay(self) -> None:
        while True:
            self._pause(0.2)

    def finish(self, show_progress: Callable[[Callable[[], str]], None]) -> Document:
        """Waits until every row is stored and every window is clustered, and reports."""
        while True:
            try:
                if outcome := self._outcome():
                    return outcome
                show_progress(self._progress)
            except UnreadableError:
                # A server may come back, and a file will not.
                if isinstance(self._warehouse, Path):
                    raise
            self._pause(_CHECK_EVERY_S)

    def _progress(self) -> str:
        with reading(self._warehouse) as warehouse:
            rows, windows = warehouse.count_rows(), warehouse.count_windows(self._basis.digest)
        return f"stored {rows:,} of {self._script.rows:,} rows, and the clouds of {windows} windows"

    def _outcome(self) -> Document | None:
        states = []
        for agent in self._agents:
            state = self._ask(agent, "progress")
            if state and state["problem"] and state["problem"] != self._problem:
                self._problem = state["problem"]
                self._tell(f"{agent.certificate.name} is held up: {self._problem}")
            if not state or not state["done"]:
                # Asking it first next time spares the others a question that changes nothing.
                self._agents = [agent, *(other for other in self._agents if other is not agent)]
                return None
            states.append(state)
        if self._basis.method == "waves" and len({state["latest"] for state in states}) > 1:
            return None
        if len({state["alerts"] for state in states} - {None}) > 1:
            return None
        agents = []
        for agent in sorted(
            self._agents, key=lambda a: (ROLES.index(a.certificate.role), a.folder)
        ):
            if (view := self._ask(agent, "clouds")) is None:
                return None
            name, role, station = view["name"], agent.certificate.role, agent.certificate.station
            agents.append(
                {"name": name, "role": role, "station": station}
                | {key: view[key] for key in ("start", "end", "clouds")}
            )
        with reading(self._warehouse) as warehouse:
            stored, windows = warehouse.count_rows(), warehouse.windows(self._basis.digest)
        return {
            **self._script.heading,
            "grid": str(self.grid.absolute()),
            "warehouse": public_name(self._warehouse),
            "sampled": sum(state["sampled"] for state in states),
            "stored": stored,
            "restarts": self._restarts,
            "elapsed_s": round(time.monotonic() - self._started_at, 2),
            "agents": agents,
            "windows": msgspec.to_builtins(windows),
        }
