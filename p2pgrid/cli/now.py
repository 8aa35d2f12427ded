import math
from pathlib import Path
from typing import Annotated

import typer

from p2pgrid.cli import output
from p2pgrid.cli.asking import asking
from p2pgrid.cli.options import Json, Node, NodeDir, Watch, parsed
from p2pgrid.model.errors import UserError
from p2pgrid.model.nodes import Position
from p2pgrid.model.quantities import label
from p2pgrid.model.times import duration_us
from p2pgrid.net import control

_PATIENCE_S = 60


def now(
    near: Annotated[str, typer.Option(metavar="LAT,LON", help="The place.")],
    node_dir: NodeDir = Path(),
    within: Annotated[float, typer.Option(metavar="METRES", help="The radius.")] = 1000,
    last: Annotated[
        str, typer.Option(metavar="DURATION", help="How much of each node's newest data to use.")
    ] = "15m",
    node: Node = None,
    json: Json = False,
    watch: Watch = False,
) -> None:
    """Ask the nodes near a place, not the warehouse, what the air is like there."""
    if not 0 <= within < math.inf:
        raise UserError("--within: give a distance in metres, such as 500")
    question = {
        "near": parsed("--near", near, Position.parse),
        "within_m": within,
        "span_us": parsed("--last", last, duration_us),
    }
    with asking(node_dir, node, "now", _PATIENCE_S, **question) as fetch:
        output.follow(fetch, _view, json, watch)


def _view(answer: control.Document) -> output.View:
    place = f"within {answer['within_m']:g} m of {answer['near'][0]},{answer['near'][1]}"
    if not answer["nodes"]:
        return [output.text(f"No node with sensors and a position is {place}.")]
    quantities = [
        (
            f"{label(name)} {figures['unit']}",
            *(output.number(figures[key]) for key in ("mean", "min", "max")),
            figures["count"],
            figures["nodes"],
        )
        for name, figures in answer["quantities"].items()
    ]
    nodes = [
        (node["name"], f"{node['distance_m']} m", node["state"], node["latest_time"])
        for node in answer["nodes"]
    ]
    return [
        output.text(f"The last {output.age(answer['span_s'])} {place}, at {answer['time']}"),
        output.table(["Quantity", "Mean", "Min", "Max", "Readings", "Nodes"], quantities),
        output.text(""),
        output.table(["Node", "Distance", "State", "Latest reading"], nodes),
    ]
