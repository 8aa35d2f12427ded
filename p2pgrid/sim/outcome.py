"""A finished simulation as one document: what a swarm reports, and what only a simulator sees."""

import math
from typing import Any, NamedTuple

import msgspec
import numpy as np

from p2pgrid.model.rows import Floats
from p2pgrid.model.times import iso
from p2pgrid.protocol.results import Result, WindowReport, report
from p2pgrid.protocol.windows import window_points
from p2pgrid.scenario.script import ROLES
from p2pgrid.sim.host import Host
from p2pgrid.sim.meter import KINDS, RECEIVED, SENT, Snapshot
from p2pgrid.sim.scoring import Central
from p2pgrid.sim.simulation import Simulation

Document = dict[str, Any]


class Verdict(NamedTuple):
    """How one window came out."""

    best: Result
    document: Document
    central: Central | None
    closed_at: float
    # When each sensor that was running had its last answer, or infinity if that is not the best.
    settled_at: list[float]


def judge(sim: Simulation) -> list[Verdict]:
    fixed = [host for host in sim.hosts if host.is_fixed]
    stored = {w.start: w for w in sim.warehouse.reader().windows(sim.basis.digest)}
    return [
        _verdict(sim, fixed, start_us, stored.get(iso(start_us)))
        for start_us in sorted({start for host in fixed for start in host.spool.result_starts()})
        # Only a wrong clock makes a window outside the data.
        if sim.cast.start_us - sim.basis.length_us < start_us <= sim.cast.end_us
    ]


def _verdict(
    sim: Simulation, fixed: list[Host], start_us: int, stored: WindowReport | None
) -> Verdict:
    basis = sim.basis
    results = {h: r for h in fixed if (r := h.spool.result(basis.digest, start_us))}
    best = max(results.values(), key=lambda result: result.rank)
    held = {
        host.name: np.vstack(list(window_points(host.spool, basis, host.name, start_us).values()))
        for host in fixed
    }
    is_shared = basis.method == "waves"
    covered = set(sim.meter.covered_by(best) if is_shared else (host.name for host in results))
    points = {name: own for name, own in held.items() if name in covered and len(own)}
    # A node that is down, or missed the window, is scored by what the grid found for its points.
    own_results = {h.name: r for h, r in results.items() if r.centres and (h.node or not r.depth)}
    central = Central(points, basis.k) if points and best.centres else None
    score = central and central.score({n: own_results.get(n, best).centre_array for n in points})
    closed_at = sim.timetable.time_of(best.end_us)
    times = sim.meter.settled_at[iso(start_us)]
    concerned = [h for h in fixed if h.node and (h in results or len(held[h.name]))]
    behind = {h for h in concerned if h not in results or results[h].rank != best.rank}
    is_agreed = not behind
    settled_at = [
        math.inf if host not in results or (host in behind and is_shared) else times[host.name]
        for host in concerned
        # A gateway hears at the pace of its idle polls, and a node that was down hears late.
        if host.role == "static" and sim.schedule.restarted_at.get(host.name, 0) < closed_at
    ]
    has_end = bool(settled_at) and max(settled_at) < math.inf
    document = msgspec.to_builtins(stored or report(best)) | {
        "points_held": sum(map(len, held.values())),
        "apmm": score and round(score.apmm, 3),
        "cost_ratio": score and round(score.cost_ratio, 6),
        "agreed": is_agreed,
        "agree_s": round(max(0, max(settled_at) - closed_at), 2) if has_end else None,
    }
    return Verdict(best, document, central, closed_at, settled_at)


def describe(sim: Simulation, verdicts: list[Verdict], unsettled: list[str]) -> Document:
    windows, marks = [verdict.document for verdict in verdicts], sim.marks
    zero = Snapshot(0, np.zeros_like(marks["joined"].counts))
    whole = _difference(marks["joined"], marks["end"])
    steady = _difference(marks["first close"], marks["last close"])
    apmms, costs, agree_s = (
        [window[key] for window in windows if window[key] is not None]
        for key in ("apmm", "cost_ratio", "agree_s")
    )
    return {
        **sim.script.heading,
        "synthetic": sim.script.is_synthetic or bool(sim.config.vehicles),
        "seed": sim.config.seed,
        "sampled": sum(host.spool.sampled for host in sim.hosts),
        "stored": sim.warehouse.reader().count_rows(),
        "unsampled": sum(player.unsampled for player in sim.players.values()),
        "restarts": sim.schedule.restarts,
        "elapsed_s": round(sim.net.now, 2),
        "unsettled": unsettled,
        "apmm": round(float(np.mean(apmms)), 3) if apmms else None,
        "cost_ratio": max(costs, default=None),
        "agreed": all(window["agreed"] for window in windows) if windows else None,
        "agree_s": _spread(np.array(agree_s)),
        "delivery_s": _spread(np.concatenate([np.empty(0), *sim.meter.delays_s])),
        "traffic": {
            "joining": _traffic(sim, _difference(zero, marks["joined"])),
            "run": _traffic(sim, whole),
            "steady": _traffic(sim, steady, sim.steady_windows) if steady.time else None,
        },
        "gateways": _gateways(sim, whole),
        "agents": [
            _agent(host, whole.counts[row])
            for row, host in sorted(enumerate(sim.hosts), key=lambda h: ROLES.index(h[1].role))
        ],
        "windows": windows,
    }


def _difference(before: Snapshot, after: Snapshot) -> Snapshot:
    return Snapshot(after.time - before.time, after.counts - before.counts)


def _spread(values: Floats) -> Document | None:
    if not len(values):
        return None
    quantiles = np.quantile(values, [0.5, 0.99, 1]).round(2).tolist()
    return dict(zip(("median", "p99", "most"), quantiles, strict=True))


def _totals(counts: Floats) -> Document:
    return {
        "messages_sent": round(counts[SENT]),
        "messages_received": round(counts[RECEIVED]),
        "bytes": round(counts[:SENT].sum()),
        "bytes_by_kind": {kind: round(counts[number]) for number, kind in enumerate(KINDS)},
    }


def _traffic(sim: Simulation, span: Snapshot, windows: int = 0) -> Document:
    """Means over each role's nodes. Those that crashed would flatter them, and are left out."""
    roles = {}
    for role in ROLES:
        rows = [row for row, host in enumerate(sim.hosts) if host.role == role]
        if rows := [row for row in rows if sim.hosts[row].name not in sim.schedule.crashed] or rows:
            mean = span.counts[rows].mean(axis=0)
            roles[role] = _totals(mean / (windows or 1))
            if windows:
                roles[role]["bytes_per_day"] = round(mean[:SENT].sum() * 86_400 / span.time)
    return {"seconds": round(span.time / (windows or 1), 2), **roles}


def _gateways(sim: Simulation, span: Snapshot) -> list[Document]:
    stored = sim.meter.stored_by
    nodes = [node for host, node in sim.nodes.items() if host.role != "gateway"]
    return [
        {
            "name": host.name,
            "rows": stored[host.name],
            "share": round(stored[host.name] / max(1, stored.total()), 4),
            "senders": sum(bool((g := n.courier.gateway) and g.name == host.name) for n in nodes),
            "bytes": round(span.counts[row, :SENT].sum()),
        }
        for row, host in enumerate(sim.hosts)
        if host.role == "gateway"
    ]


def _agent(host: Host, counts: Floats) -> Document:
    latest = host.node.clouds.latest if host.node else None
    window = msgspec.to_builtins(report(latest)) if latest else {"clouds": []}
    return {
        "name": host.name,
        "role": host.role,
        "station": host.identity.certificate.station,
        "running": host.node is not None,
        **{key: window.get(key) for key in ("start", "end", "clouds")},
        **_totals(counts),
    }
