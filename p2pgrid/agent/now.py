"""Combining the nodes' answers to `now` into the statistics of a place."""

from p2pgrid.model.nodes import Position
from p2pgrid.model.quantities import unit
from p2pgrid.model.times import SECOND_US, duration_us, iso
from p2pgrid.net.control import Document
from p2pgrid.protocol.messages import Statistics
from p2pgrid.protocol.nearby import Findings

# Hourly data is stamped with the start of its hour, so it is this old even when it is new.
_FRESH_FOR_US = duration_us("1h")


def summarise(
    findings: Findings, near: Position, within_m: float, span_us: int, now_us: int
) -> Document:
    nodes: list[Document] = []
    current: dict[str, list[Statistics]] = {}
    for member, finding in findings.items():
        latest_us = finding.latest_us if finding else None
        quantities: dict[str, Statistics] = {}
        if finding is None:
            state = "no answer"
        elif latest_us is None:
            state = "no data"
        elif now_us - latest_us > max(span_us, _FRESH_FOR_US):
            state = "stale"
        else:
            state, quantities = "current", finding.quantities
        for name, statistics in quantities.items():
            current.setdefault(name, []).append(statistics)
        place = (finding and finding.position) or member.record.position
        nodes.append(
            {
                "name": member.name,
                "distance_m": round(near.metres_to(place if place and place.is_on_earth else near)),
                "state": state,
                "latest_time": None if latest_us is None else iso(latest_us),
                "latest": {name: statistics.latest for name, statistics in quantities.items()},
            }
        )
    return {
        "near": near,
        "within_m": within_m,
        "time": iso(now_us),
        "span_s": span_us / SECOND_US,
        "quantities": {name: _combine(name, parts) for name, parts in current.items()},
        "nodes": sorted(nodes, key=lambda node: (node["distance_m"], node["name"])),
    }


def _combine(name: str, parts: list[Statistics]) -> Document:
    return {
        # Each node counts once, so a fast sensor does not outvote a slow one.
        "mean": sum(part.mean for part in parts) / len(parts),
        "min": min(part.least for part in parts),
        "max": max(part.most for part in parts),
        "count": sum(part.count for part in parts),
        "nodes": len(parts),
        "unit": unit(name),
    }
