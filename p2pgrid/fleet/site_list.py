"""A spreadsheet with a row for each node to enrol."""

import math
import re
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, get_args

from p2pgrid.agent.sites import Site
from p2pgrid.files import cells, header, layouts
from p2pgrid.files.measures import fold
from p2pgrid.files.recognition import Match, roles_in
from p2pgrid.files.sheet import Part, Sheet, Tell
from p2pgrid.files.values import Spelling, Values
from p2pgrid.model.errors import UserError
from p2pgrid.model.nodes import Address, Position, Role
from p2pgrid.sensors.config import Simple, from_option

MAX_SITES = 5000
_MAX_BYTES = 16 << 20
_PLACE = layouts.STATION_LIST.roles
_LAYOUT = layouts.Layout(
    "list of sites",
    roles={
        "name": "node(name)? device(name)? name (node|device)id",
        "station": "(station|site)(code|id) station site (station|site)name code id",
        "lat": _PLACE["lat"],
        "lon": _PLACE["lon"],
        "position": "position coordinates latlong?",
        "role": "(node)?role",
        "address": "host (ip|network)address address",
        "sensors": "sensors?",
        "metered": "metered",
        "behind_nat": "(behind)?nat",
        "minute_means": "minutemeans?",
    },
)
_YES = "yes", "y", "true", "1", "x", "\N{CHECK MARK}"
_NO = "no", "n", "false", "0"


def _recognise(headings: list[str]) -> Match | None:
    roles = roles_in(_LAYOUT.roles, list(map(fold, headings)))
    if "name" not in roles and "station" in roles:
        roles["name"] = roles.pop("station")
    return Match(_LAYOUT, roles) if "name" in roles else None


def read(path: Path, defaults: Site, tell: Tell) -> list[Site]:
    """`defaults` stand in for the columns and the cells that it lacks."""
    if path.stat().st_size > _MAX_BYTES:
        raise UserError(f"{path} is over {_MAX_BYTES >> 20} MiB, too large for a list of sites")
    with TemporaryDirectory(prefix="p2pgrid-") as scratch:
        sought = header.Sought(_recognise, "a column called name, and at least one other")
        sheet = Sheet(path, Path(scratch), tell, sought)
        if sheet.layout is not _LAYOUT:
            raise UserError(f"{path} is not a list of sites: save one as CSV or xlsx")
        sheet.load(lambda share: None)
        if sheet.rows > MAX_SITES:
            raise UserError(f"{path} has over {MAX_SITES:,} sites: split it")
        rows = dict(_rows(sheet))
    bare = [origin for origin, row in rows.items() if row.keys() == {"name"}]
    if 0 < 2 * len(bare) < len(rows):
        raise UserError(
            f"{bare[0]}: {rows[bare[0]]['name'][:60]!r} stands alone. If it is a remark, remove "
            "it. If it is a node, give it a role"
        )
    sites = [_site(row, defaults._replace(origin=origin)) for origin, row in rows.items()]
    seen: dict[str, Site] = {}
    for site in sites:
        if (first := seen.setdefault(site.name.casefold(), site)) is not site:
            line = first.origin.rpartition(", ")[2]
            raise UserError(f"{site.origin}: {site.name} is on {line} too")
    for lack, names in {
        "position": [s.name for s in sites if s.role == "static" and not s.position],
        "sensors": [s.name for s in sites if s.role in ("static", "mobile") and not s.sensors],
    }.items():
        if names:
            sheet.note(f"no {lack} for {len(names):,} of them, such as {names[0]}")
    return sites


def _rows(sheet: Sheet) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each with where it stands, and with its filled cells by their role."""
    parts = list(sheet.parts())
    columns = _columns(sheet, parts[0])
    degrees = {columns[role]: Spelling(role, True) for role in ("lat", "lon") if role in columns}
    values = Values(sheet, degrees)
    for part in parts:
        values.survey(part)
    values.settle()
    for part in parts:
        found = {
            role: values.numbers(part, n).tolist() if n in degrees else part.text(role, n).each(str)
            for role, n in columns.items()
        }
        for line, *row in zip(part.frame.index, *found.values(), strict=True):
            filled = {
                role: cell
                for role, cell in zip(found, row, strict=True)
                if (cell and role == "name") or str(cell).lower() not in cells.MISSING
            }
            yield f"{sheet.path}, line {line}", filled


def _columns(sheet: Sheet, first: Part) -> dict[str, int]:
    columns = {role: column for role, (column,) in sheet.roles.items()}
    headings = sheet.header.headings
    if "address" in columns and fold(headings[columns["address"]]) == "address":
        filled = [cell for cell in first.cells(columns["address"]).distinct if cell]
        if 2 * sum(" " in cell for cell in filled) > len(filled):  # They are streets.
            del columns["address"]
    unused = [
        heading for n, heading in enumerate(headings) if heading and n not in columns.values()
    ]
    used = {fold(headings[n]) for n in columns.values()}
    absent = [role for role in (*_LAYOUT.roles, "latitude", "longitude") if role not in sheet.roles]
    for heading in unused:
        if fold(heading) in used:
            raise UserError(f"{sheet.path} has two columns called {heading}: remove one")
        if close := get_close_matches(fold(heading), absent, 1, 0.85):
            raise UserError(
                f"{sheet.path} has a column {heading!r}. If that is {close[0]}, call it so. "
                "If not, call it something else"
            )
    if unused:
        sheet.note(f"left out {', '.join(unused)}")
    return columns


def _site(row: dict[str, Any], site: Site) -> Site:
    with site.blamed():
        if "name" not in row:
            raise ValueError("the name is empty")
        role = row.get("role", site.role).lower()
        if role not in get_args(Role):
            raise ValueError(f"the role {role[:60]!r} is not one of {', '.join(get_args(Role))}")
        address = Address.parse(row["address"]) if "address" in row else None
        # Options that were given for the whole list are meant for the nodes that they can suit.
        is_outdoors = role in ("static", "mobile")
        usual = site if is_outdoors else Site("")
        return site._replace(
            name=row["name"],
            station=row.get("station", ""),
            role=role,
            address=address,
            position=_position(row),
            seed_names=None if role == "gateway" else site.seed_names,
            warehouse=site.warehouse if role == "gateway" else None,
            sensors=_sensors(row["sensors"]) if "sensors" in row else usual.sensors,
            is_metered=_switch(row, "metered", usual.is_metered),
            is_behind_nat=_switch(row, "behind_nat", usual.is_behind_nat and not address),
            sends_minute_means=_switch(row, "minute_means", usual.sends_minute_means),
        )


def _position(row: dict[str, Any]) -> Position | None:
    if "lat" not in row and "lon" not in row:
        return Position.parse(row["position"]) if "position" in row else None
    position = Position(row.get("lat", math.nan), row.get("lon", math.nan))
    if not position.is_on_earth:
        raise ValueError("a position needs both lat and lon")
    return position


def _sensors(cell: str) -> list[Simple]:
    return [from_option(text) for text in re.split(r"[\s,;+&]+", cell) if text not in ("", "and")]


def _switch(row: dict[str, Any], role: str, default: bool) -> bool:
    if role in row and row[role].lower() not in (*_YES, *_NO):
        raise ValueError(f"{role} must be yes or no, not {row[role][:60]!r}")
    return row[role].lower() in _YES if role in row else default
