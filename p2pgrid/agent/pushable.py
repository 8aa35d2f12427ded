"""Which settings may be pushed, and how pushed ones are laid over a node's own.

Only what is listed here can be pushed. Nothing here names a program, a plugin or a file, and the
node checks that itself, whatever the authority has signed.
"""

import re
import tomllib
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

import msgspec
from msgspec import Meta, Struct, field

from p2pgrid.agent import paths
from p2pgrid.agent.config import NodeConfig
from p2pgrid.files import toml
from p2pgrid.files.atomic import write_durably
from p2pgrid.model.errors import UserError, describe
from p2pgrid.model.settings import GridSettings
from p2pgrid.protocol.orders import Order
from p2pgrid.sensors import config as kinds
from p2pgrid.sensors.calibrations import Calibration

Scope = Literal["grid", "node"]
SCOPES: tuple[Scope, ...] = "grid", "node"
FILES: dict[Scope, str] = {"grid": paths.GRID_SETTINGS, "node": paths.NODE_CONFIG}
Settings = GridSettings | NodeConfig
S = TypeVar("S", bound=Settings)
Values = dict[str, Any]

# Those that can cut a node off.
RISKY = frozenset({"gossip", "listen", "advertise", "seeds", "metered"})
_PUSHABLE = RISKY | {
    *("clouds", "alerts", "patterns"),
    *("position", "snap_m", "capacity", "thin", "minute_means", "clock", "spool_quota_mib"),
    *("quality", "sensors"),
}
# Not all of /dev, which also leads to disks, the watchdog and, through shm and fd, to any file.
_SERIAL_PORT = re.compile(
    r"/dev/((tty[A-Za-z]+|serial|rfcomm|gps)[0-9]+|serial/by-(id|path)/\w[\w.:+-]*)"
)
_I2C_ADDRESS = re.compile(r"0x[0-9a-fA-F]{2}")
_UNKNOWN_KEY = re.compile(r"Object contains unknown field `(.*?)`(?: - at `\$(.*)`)?", re.S)


class Push(Struct, frozen=True):
    """The body of an order about settings."""

    values: Values
    trial_s: Annotated[float, Meta(gt=0, le=86_400)]
    is_forced: bool = False
    calibrations: list[Calibration] = field(default_factory=list)

    @classmethod
    def of(cls, order: Order) -> "Push":
        try:
            return msgspec.json.decode(order.body, type=cls)
        except ValueError as error:
            raise UserError(f"version {order.version} is unreadable: {error}") from error


def subject_of(scope: Scope, link_key: bytes) -> str:
    return "grid" if scope == "grid" else f"node/{link_key.hex()}"


def is_pushable(sensor: kinds.SensorConfig) -> bool:
    if isinstance(sensor, kinds.Particles | kinds.Nmea):
        return bool(_SERIAL_PORT.fullmatch(sensor.port))
    if isinstance(sensor, kinds.Bme280 | kinds.Ads1115):
        return sensor.device is None or bool(_I2C_ADDRESS.fullmatch(sensor.device))
    return isinstance(sensor, kinds.Gpsd)


def plain(value: object) -> Any:
    """As it comes out of JSON."""
    return msgspec.json.decode(msgspec.json.encode(value))


def values_of(settings: Settings) -> Values:
    """All that a push of these carries."""
    values = {key: value for key, value in plain(settings).items() if key in _PUSHABLE}
    if isinstance(settings, NodeConfig):
        values["sensors"] = plain(list(filter(is_pushable, settings.sensors)))
        # Every node holds every order, so a hidden position must not be in one.
        values["position"] = plain(settings.position and settings.position.snapped(settings.snap_m))
    return values


def unpushed(folder: Path, own: GridSettings) -> str | None:
    """For a node whose folder is still in the grid's: what has been edited there in vain."""
    nodes = folder.resolve().parent
    path = nodes.parent / paths.GRID_SETTINGS
    try:
        if nodes.name != paths.NODES or not path.exists():
            return None
        theirs = values_of(toml.load(path, GridSettings))
    except (UserError, OSError) as error:
        return describe(error)
    tables = [f"[{key}]" for key, value in values_of(own).items() if value != theirs[key]]
    if not tables:
        return None
    return (
        f"{path} differs in {', '.join(tables)} from this node's copy, which is the one in use: "
        f"run `p2pgrid config push {nodes.parent}`, with --offline if no node has run yet"
    )


def device_only(settings: Settings) -> Values:
    """The rest."""
    values = {key: value for key, value in plain(settings).items() if key not in _PUSHABLE}
    if isinstance(settings, NodeConfig):
        values["sensors"] = plain([s for s in settings.sensors if not is_pushable(s)])
    return values


class Overlaid(NamedTuple):
    settings: Settings
    changed: list[str]
    # Settings of a later release, which this one does not have.
    ignored: list[str]


def overlay(own: Settings, pushed: Values) -> Overlaid:
    ours, kept = values_of(own), device_only(own)
    if forbidden := pushed.keys() & kept.keys() - {"sensors"}:
        raise UserError(f"{min(forbidden)} can be set only on the device")
    news = {key: value for key, value in plain(pushed).items() if ours.get(key, ...) != value}
    if isinstance(news.get("sensors"), list):
        news["sensors"] += kept.get("sensors", [])
    document = plain(own) | news
    ignored = list(_drop_unknown(document, type(own)))
    new = toml.validate(document, type(own), "the pushed settings")
    if device_only(new) != kept:
        raise UserError("a sensor that names a program or a file can be set only on the device")
    changed = [key for key in news if getattr(new, key, None) != getattr(own, key, None)]
    return Overlaid(new, changed, ignored)


def _drop_unknown(document: Values, kind: type[Struct]) -> Iterator[str]:
    while True:
        try:
            msgspec.convert(document, kind)
            return
        except msgspec.ValidationError as error:
            if not (unknown := _UNKNOWN_KEY.fullmatch(str(error))):
                return
        path = f"{unknown[2] or ''}.{unknown[1]}".lstrip(".")
        table: Any = document
        for step in re.findall(r"\w+", unknown[2] or ""):
            table = table[int(step) if isinstance(table, list) else step]
        del table[unknown[1]]
        yield path


def check_harmless(before: NodeConfig, after: NodeConfig) -> None:
    """The laptop's copy of node.toml may lack what somebody has set on the device itself."""
    old, new = (Counter(sensor.driver for sensor in one.sensors) for one in (before, after))
    if gone := old - new:
        raise UserError(f"it would remove the sensor {min(gone)}: add that, or push with --force")
    if after.snap_m < before.snap_m:
        raise UserError(f"it would lower snap_m from {before.snap_m:g}: keep that, or use --force")


def assigned(settings: S, assignments: list[str]) -> S:
    """Each is KEY=VALUE, such as clouds.k=4 or seeds.0.address=hub.example.org:7447."""
    document = plain(settings)
    for assignment in assignments:
        path, is_whole, text = (part.strip() for part in assignment.partition("="))
        steps = re.findall(r"[^.\[\]]+", path)
        if not (is_whole and steps):
            raise UserError(f"--set: {assignment!r} is not KEY=VALUE, such as clouds.k=4")
        _check_scope(settings, steps[0])
        table: Any = document
        try:
            for step in steps[:-1]:
                table = table[_slot(table, step)]
            table[_slot(table, steps[-1])] = _value(text)
        except (ValueError, IndexError, TypeError, AttributeError):
            raise UserError(f"--set: there is no {path}. A list's entries count from 0") from None
    new = toml.validate(document, type(settings), "--set")
    before, after = device_only(settings), device_only(new)
    if key := next((key for key in before if before[key] != after[key]), None):
        what = "a sensor that names a program or a file" if key == "sensors" else key
        raise UserError(f"--set: {what} can be set only on the device")
    return new


def _slot(table: Any, step: str) -> int | str:
    """A new key, or the entry after a list's last, starts as an empty table."""
    if not isinstance(table, list):
        table.setdefault(step, {})
        return step
    if int(step) == len(table):
        table.append({})
    return int(step)


def _value(text: str) -> object:
    """As in TOML, but words need no quotes, nor numbers brackets. Nothing at all unsets a key."""
    lowered = text.lower() if text.lower() in ("true", "false") else text
    for spelling in (lowered, f"[{text}]") if text else ():
        with suppress(ValueError, RecursionError):
            return tomllib.loads(f"value = {spelling}")["value"]
    return text or None


def _check_scope(settings: Settings, key: str) -> None:
    if key in settings.__struct_fields__:
        return
    if key in NodeConfig.__struct_fields__:
        raise UserError(f"--set: {key} is a node's setting, so add --node NAME or --all-nodes")
    if key in GridSettings.__struct_fields__:
        raise UserError(f"--set: {key} is the whole grid's, so push it without --node")
    for name, table in plain(settings).items():
        if isinstance(table, dict) and key in table:
            raise UserError(f"--set: {key!r} is not a setting. Did you mean {name}.{key}?")


def rendered(settings: Settings) -> str:
    text = toml.render(settings)
    if not says(text, settings):
        raise UserError("these settings would not read back the same from a file")
    return text


def says(text: str, settings: Settings) -> bool:
    try:
        return msgspec.convert(tomllib.loads(text), type(settings)) == settings
    except ValueError:
        return False


def rewrite(path: Path, text: str) -> None:
    """Someone may have written comments in the old one, so it is kept."""
    if (old := path.read_bytes()) != text.encode():
        write_durably(path.with_name(f"{path.name}.previous"), old)
        write_durably(path, text.encode())
