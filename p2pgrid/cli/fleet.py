from collections import Counter, defaultdict
from datetime import datetime

from p2pgrid.cli import output
from p2pgrid.cli.options import Json, OperatorDir
from p2pgrid.model.errors import UserError, some
from p2pgrid.net.control import Document

# Less than this may be the time that the answer took to come.
_NOTABLE_OFFSET_S = 3
_NAMES_SHOWN = 12


def fleet(grid: OperatorDir, json: Json = False) -> None:
    """List every node, up or not, with its last reading, backlog, clock and versions."""
    from p2pgrid.fleet.listing import gather

    facts = gather(grid)
    output.show(facts, _view, json)
    if facts["problem"]:
        raise UserError(facts["problem"])


def _view(facts: Document) -> output.View:
    def ago(time: str | None) -> str:
        if time is None:
            return "-"
        age_s = (
            datetime.fromisoformat(facts["time"]) - datetime.fromisoformat(time)
        ).total_seconds()
        return f"{output.age(max(age_s, 0))} ago" if age_s > -60 else time

    nodes = facts["nodes"]
    rows = [
        (
            node["name"],
            node["role"],
            "" if node["station"] == node["name"] else node["station"],
            node["state"] + " (stolen)" * node["stolen"],
            ago(node["last_reading"]),
            "-" if node["backlog"] is None else f"{node['backlog']:,}",
            _clock(node),
            node["version"] or "-",
            settings_text(node["settings"]) if node["state"] != "revoked" else "-",
        )
        for node in nodes
    ]
    headings = "Node", "Role", "Station", "State", "Last reading", "Backlog", "Clock", "Version"
    states = Counter(node["state"] for node in nodes)
    counts = ", ".join(f"{count} {state}" for state, count in states.most_common())
    lines = [f"{output.counted(len(nodes), 'node')}{': ' * bool(nodes)}{counts}."]
    # One node with other settings is a problem that every other node reports.
    reporters = defaultdict(list)
    for node in nodes:
        for problem in node["problems"]:
            reporters[problem].append(node["name"])
    lines += [f"{some(names, _NAMES_SHOWN)}: {problem}" for problem, names in reporters.items()]
    return [output.table([*headings, "Settings"], rows), output.text(""), *map(output.text, lines)]


def _clock(node: Document) -> str:
    offset_s = node["clock_offset_s"] or 0
    return (node["clock"] or "-") + f" {offset_s:+,.0f} s" * (abs(offset_s) >= _NOTABLE_OFFSET_S)


def settings_text(settings: Document) -> str:
    """Such as: 4, own 1 (2 undone)."""
    parts = []
    for scope, one in settings.items():
        if scope == "grid" or one["latest"]:
            version = "-" if one["version"] is None else one["version"]
            is_news = one["state"] != "applied" and one["latest"]
            news = f" ({one['latest']} {one['state']})" if is_news else ""
            parts.append(f"{'own ' * (scope == 'node')}{version}{news}")
    return ", ".join(parts)
