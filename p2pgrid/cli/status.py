from collections import Counter
from pathlib import Path

from p2pgrid.agent.paths import check_node_folder
from p2pgrid.cli import output
from p2pgrid.cli.options import Json, NodeDir, Watch
from p2pgrid.net import control


def status(node_dir: NodeDir = Path(), json: Json = False, watch: Watch = False) -> None:
    """Show a running node: its peers, readings, traffic and problems."""
    output.follow(lambda: control.ask(check_node_folder(node_dir), "status"), _view, json, watch)


def _view(node: control.Document) -> output.View:
    states = Counter(peer["state"] for peer in node["peers"])
    sent, received = (node["traffic"].get(f"bytes_{way}", 0) / 1000 for way in ("sent", "received"))
    rows = [
        ("Node", f"{node['name']} ({node['role']}), p2pgrid {node['version']}"),
        ("Process", f"{node['pid']}, up {output.age(node['uptime_s'])}"),
        ("Address", node["address"] or "not known until a peer is met"),
        ("Key", node["key"]),
        ("Peers", _counts(states) or "none yet"),
        ("Readings", f"{node['sampled']:,} sampled, {node['backlog']:,} waiting for a receipt"),
        ("Gateway", node["gateway"] or "none is live, so readings wait in the spool"),
        ("Clouds", f"latest window {node['latest_window'] or 'none'}, {node['open_windows']} open"),
        ("Traffic", f"{sent:,.0f} kB sent, {received:,.0f} kB received"),
        ("Dropped", _counts(node["dropped"]) or "nothing"),
        *(("Problem", problem) for problem in node["problems"]),
    ]
    return [output.table(None, rows)]


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {kind}" for kind, count in counts.items() if count)
