"""One picture of a simulation: its topology, the messages received, and convergence."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from p2pgrid.files import pictures
from p2pgrid.model import plane
from p2pgrid.model.nodes import Position
from p2pgrid.sim.meter import RECEIVED
from p2pgrid.sim.outcome import Verdict
from p2pgrid.sim.simulation import Simulation

# Colours that colour-blind readers can tell apart, each with a shape of its own.
_LOOKS = {"static": ("#0072B2", "o"), "mobile": ("#E69F00", "^"), "gateway": ("#009E73", "s")}


def save(sim: Simulation, verdicts: list[Verdict], path: Path) -> None:
    with pictures.drawing(path, (16, 5.4)) as figure:
        figure.suptitle(f"Simulated: {sim.script.source}")
        topology, messages, convergence = figure.subplots(1, 3)
        _draw_topology(topology, sim)
        _draw_messages(messages, sim)
        _draw_convergence(convergence, sim, verdicts)


def _draw_topology(axes: Axes, sim: Simulation) -> None:
    places = [sim.topology.places[host.name] for host in sim.hosts]
    if all(places):
        origin = Position(*np.array(places).min(axis=0))
        points = plane.metres(np.array(places), origin)
        for actor in sim.cast.actors.values():
            if actor.role == "mobile":
                fixes = actor.rows.fixes[:: max(1, len(actor.rows) // 5000)]
                east, north = plane.metres(fixes, origin).T
                axes.plot(east, north, ".", color=_LOOKS["mobile"][0], markersize=1, alpha=0.3)
        axes.set(xlabel="Metres east", ylabel="Metres north")
    else:
        angles = np.linspace(0, 2 * np.pi, len(places), endpoint=False)
        points = np.column_stack([np.cos(angles), np.sin(angles)])
        axes.set(xticks=[], yticks=[], xlabel="On a circle, since not every node has a position")
    rows = {host.name: row for row, host in enumerate(sim.hosts)}
    lines = [
        points[[rows[host.name], rows[peer.name]]]
        for host, node in sim.nodes.items()
        for peer in node.links.neighbours
        if host.name < peer.name
    ]
    width = min(0.8, 12 / np.sqrt(len(lines) + 1))
    axes.add_collection(LineCollection(lines, colors="0.7", linewidths=width, zorder=1))
    size = min(45, 6000 / len(places))
    for role, (colour, shape) in reversed(_LOOKS.items()):
        if chosen := [rows[host.name] for host in sim.nodes if host.role == role]:
            area = 130 if role == "gateway" else size
            x, y = points[chosen].T
            axes.scatter(x, y, area, colour, marker=shape, label=role, zorder=2)
    if down := [rows[host.name] for host in sim.hosts if not host.node]:
        x, y = points[down].T
        axes.scatter(x, y, max(size, 25), "#D55E00", marker="x", label="down", zorder=3)
    axes.set_title(f"Links at the end ({sim.config.network.topology})")
    axes.set_aspect("equal", adjustable="datalim")
    axes.legend()


def _draw_messages(axes: Axes, sim: Simulation) -> None:
    times_s = [snapshot.time for snapshot in sim.history]
    received = np.array([snapshot.counts[:, RECEIVED] for snapshot in sim.history])
    for role, (colour, _) in _LOOKS.items():
        if chosen := [row for row, host in enumerate(sim.hosts) if host.role == role]:
            own = received[:, chosen]
            axes.plot(times_s, own.mean(axis=1), color=colour, label=role)
            axes.fill_between(times_s, own.min(axis=1), own.max(axis=1), color=colour, alpha=0.15)
    axes.axvline(sim.timetable.begins_at, color="0.4", linestyle=":", label="data begins")
    axes.set(title="Messages received: mean and range", xlabel="Seconds", ylabel="Messages so far")
    axes.legend()


def _draw_convergence(axes: Axes, sim: Simulation, verdicts: list[Verdict]) -> None:
    axes.set(xlabel="Seconds after the window closed", ylabel="%", ylim=(0, 103))
    scored = [(verdict, verdict.central) for verdict in verdicts if verdict.central]
    if not scored:
        axes.set_title("No window had any points")
        return
    (best, document, _, closed_at, settled_at), central = scored[-1]
    settled_s = np.sort([time - closed_at for time in settled_at if np.isfinite(time)])
    shares = 100 * np.arange(len(settled_s) + 1) / max(1, len(settled_at))
    times_s = [settled_s.min(initial=0), *settled_s]
    label = "sensors that have the final clouds"
    axes.step(times_s, shares, where="post", color=_LOOKS["static"][0], label=label)
    if fits := [(time, fit) for time, fit in sim.meter.fits[best.start_us] if fit.centres]:
        apmms = [central.score_alike(fit.centre_array).apmm for _, fit in fits]
        times_s = [time - closed_at for time, _ in fits]
        axes.plot(times_s, apmms, "o-", color="#D55E00", label="APMM of the best fit so far")
    covered = f" over {best.points:,} of {document['points_held']:,} points"
    scope = covered if best.basis.method == "waves" else ""
    axes.set_title(f"Window from {document['start']}\nAPMM {document['apmm']:.2f}%{scope}")
    axes.legend(loc="lower left")
