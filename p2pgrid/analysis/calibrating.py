"""`calibrate`: from two sources to a judged fit, and a dated calibration if it is good."""

from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from p2pgrid.agent import keys, paths
from p2pgrid.analysis import colocation, series
from p2pgrid.model import flags
from p2pgrid.model.datasets import FileOptions
from p2pgrid.model.errors import UserError
from p2pgrid.model.quantities import canonical, unit
from p2pgrid.model.units import GASES, from_ppb
from p2pgrid.sensors import calibrations
from p2pgrid.sensors.naming import standard
from p2pgrid.source import Source


class Side(NamedTuple):
    source: str
    column: str | None
    station: str | None
    is_ppb: bool
    shift_us: int = 0


class Request(NamedTuple):
    quantity: str
    sensor: Side
    reference: Side
    period_us: int
    held_out: float
    since: datetime | None
    out: Path
    options: FileOptions


def calibrate(request: Request, tell: Callable[[str], None]) -> dict[str, Any]:
    quantity = standard(request.quantity)
    sides = request.sensor, request.reference
    if len({(s.source, canonical(s.column or quantity).casefold(), s.station) for s in sides}) == 1:
        raise UserError("name the reference: a second source, or its own column or station")
    if quantity not in GASES and any(side.is_ppb for side in sides):
        raise UserError(f"only a gas can be in ppb: {', '.join(GASES)}")
    if any(name.endswith(flags.COMPANIONS) for name in (quantity, request.sensor.column or "")):
        raise UserError("name the quantity's own column: its value before calibration is used")
    out = request.out / calibrations.FILE_NAME if request.out.is_dir() else request.out
    calibrations.read(out)  # A file that cannot be added to is better found before the work.
    sources = {text: Source(text, request.options, tell) for text in (s.source for s in sides)}

    def gathered(side: Side) -> series.Series:
        asked = side.column or quantity, side.station, request.period_us, side.shift_us
        found = series.gather(sources[side.source], *asked, is_raw=side is request.sensor)
        return found._replace(means=from_ppb(quantity, found.means)) if side.is_ppb else found

    ours, theirs = map(gathered, sides)
    fit = colocation.fit(ours, theirs, request.period_us, request.held_out)
    since = request.since or datetime.now(UTC).replace(microsecond=0)
    # A file that names no station is called by its own name, which says nothing of a node.
    station = None if ours.station == Path(request.sensor.source).stem else ours.station
    if (out.parent / paths.IDENTITY).exists():
        # It is for that node, whatever the sensor was called on the bench.
        station = keys.read_identity(out.parent).certificate.station
    if not fit.objection:
        note = (
            f"Fitted from {fit.fitted.start} to {fit.fitted.end}. From then to {fit.held_out.end} "
            f"it took the RMSE from {fit.before.rmse:g} to {fit.after.rmse:g}."
        )
        calibration = calibrations.Calibration(
            quantity=quantity,
            since=since,
            slope=fit.slope,
            intercept=fit.intercept,
            station=station,
            note=note,
        )
        calibrations.add(out, calibration)
    return {
        "quantity": quantity,
        "unit": unit(quantity),
        "station": station,
        **{k: v._asdict() if hasattr(v, "_asdict") else v for k, v in fit._asdict().items()},
        "since": since.isoformat(),
        "written": None if fit.objection else str(out),
    }
