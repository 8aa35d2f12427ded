from p2pgrid.cli import output
from p2pgrid.cli.options import Grid, Json


def init(grid: Grid, json: Json = False) -> None:
    """Make a new grid: its authority key and its settings."""
    from p2pgrid.agent import enrolment, paths

    enrolment.create_grid(grid)
    lines = [
        f"Made the grid {grid}. Keep {grid / paths.AUTHORITY} secret: it admits nodes.",
        f"Check {grid / paths.GRID_SETTINGS}, then: p2pgrid enrol {grid} NAME --role gateway",
    ]
    output.show({"grid": str(grid.absolute())}, lambda _: [*map(output.text, lines)], json)
