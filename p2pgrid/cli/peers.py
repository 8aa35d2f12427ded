from pathlib import Path

from p2pgrid.cli import output
from p2pgrid.cli.asking import asking
from p2pgrid.cli.options import Json, Node, NodeDir, Watch
from p2pgrid.net import control


def peers(
    node_dir: NodeDir = Path(), node: Node = None, json: Json = False, watch: Watch = False
) -> None:
    """List the members that a running node knows, and their states."""
    with asking(node_dir, node, "peers") as fetch:
        output.follow(fetch, _view, json, watch)


def _view(node: control.Document) -> output.View:
    if not node["peers"]:
        return [output.text(f"{node['name']} has met no peer yet.")]
    rows = [
        (
            peer["name"],
            peer["role"],
            "revoked" if peer["revoked"] else peer["state"],
            output.age(peer["for_s"]),
            peer["address"],
            "yes" if peer["linked"] else "",
        )
        for peer in node["peers"]
    ]
    return [output.table(["Peer", "Role", "State", "For", "Address", "Linked"], rows)]
