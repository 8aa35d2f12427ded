from pathlib import Path

from p2pgrid.agent.paths import check_node_folder
from p2pgrid.cli import output
from p2pgrid.cli.options import Json, NodeDir, Watch
from p2pgrid.net import control


def peers(node_dir: NodeDir = Path(), json: Json = False, watch: Watch = False) -> None:
    """List the members that a running node knows, and their states."""
    output.follow(lambda: control.ask(check_node_folder(node_dir), "peers"), _view, json, watch)


def _view(node: control.Document) -> output.View:
    if not node["peers"]:
        return [output.text(f"{node['name']} has met no peer yet.")]
    rows = [
        (
            peer["name"],
            peer["role"],
            peer["state"],
            output.age(peer["for_s"]),
            peer["address"],
            "yes" if peer["linked"] else "",
        )
        for peer in node["peers"]
    ]
    return [output.table(["Peer", "Role", "State", "For", "Address", "Linked"], rows)]
