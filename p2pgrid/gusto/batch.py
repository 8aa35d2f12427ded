"""Fitting saved spectra, or a run of simulated ones, into a tidy table."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import timezone
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from p2pgrid.files import export, offsets, pictures, toml
from p2pgrid.gusto import spectra, stamps, unit
from p2pgrid.gusto.fit import Fit, Fitter
from p2pgrid.gusto.setup import Setup
from p2pgrid.model import flags, quantities
from p2pgrid.model.errors import UserError, describe, needs_extra
from p2pgrid.model.rows import Column, Rows, Table
from p2pgrid.model.times import SECOND_US

_SIMULATED = "simulated"


class Job(NamedTuple):
    setup: Path
    sources: list[Path]
    simulate: int | None
    station: str
    utc_offset: timezone | None
    out: Path | None
    plot: Path | None


class _Scan(NamedTuple):
    name: str
    time_us: int
    time_source: str
    fit: Fit


def run(job: Job, tell: Callable[[str], None]) -> dict[str, Any]:
    """Writes the table, to stdout if there is no `out`, and returns a summary."""
    _check(job)
    if job.plot:
        with needs_extra("analysis", "--plot"):
            from p2pgrid.gusto import plot
    setup = toml.load(job.setup, Setup)
    skipped: list[str] = []
    if job.simulate:
        source, fitter = unit.simulated(setup, job.setup)
        began_us = (int(time.time()) - job.simulate) * SECOND_US
        scans: Iterator[_Scan] = (
            _Scan(f"scan {n + 1}", began_us + n * SECOND_US, _SIMULATED, fitter.fit(source.scan()))
            for n in range(job.simulate)
        )
    else:
        fitter = unit.real(setup, job.setup)
        scans = _saved(job, fitter, skipped)
    rows, strongest = _tabulate(fitter, scans, bool(job.simulate))
    if strongest is None:
        raise UserError(skipped[0] if skipped else "there are no spectra but the lamp and the dark")
    for problem in skipped[:10]:
        tell(f"Skipped: {problem}")
    table = iter([Table(np.full(len(rows), job.station, object), rows)])
    if job.out:
        export.write(table, job.out, export.format_of(job.out, None), {})
    else:
        export.write_csv(table, sys.stdout)
    if job.plot:
        title = f"{'Synthetic: ' if job.simulate else ''}{strongest.name}"
        plot.save(fitter, strongest.fit, title, rows, job.plot)
    paths = {"out": job.out and str(job.out), "plot": job.plot and str(job.plot)}
    return {**_summary(fitter, rows), "skipped": skipped, **paths}


def _check(job: Job) -> None:
    if bool(job.sources) == bool(job.simulate):
        raise UserError("name files or folders of spectra, or else say --simulate SCANS")
    if job.out:
        export.check_table(job.out, [job.setup])
    if job.plot:
        pictures.check(job.plot)


def _files(job: Job, setup: Setup) -> list[Path]:
    references = unit.reference_paths(setup, job.setup)
    files: dict[Path, Path] = {}
    for source in job.sources:
        source.stat()
        for path in spectra.files_in(source, setup.pattern) if source.is_dir() else [source]:
            if path == source or (path.resolve() not in references or _has_scans(setup, path)):
                files.setdefault(path.resolve(), path)
    out = job.out and job.out.resolve()
    if out in references or (out in files and _is_spectra(out, setup)):
        raise UserError(f"{job.out} is an input: choose another name for the output")
    return [path for resolved, path in files.items() if resolved != out]


def _has_scans(setup: Setup, path: Path) -> bool:
    """Whether a file that the set-up names is a table with the lamp among its scans."""
    return bool(setup.lamp_name and setup.lamp and Path(setup.lamp).name == path.name)


def _is_spectra(path: Path, setup: Setup) -> bool:
    try:
        return bool(spectra.read(path, setup.range_nm))
    except UserError:
        return False


def _saved(job: Job, fitter: Fitter, skipped: list[str]) -> Iterator[_Scan]:
    setup = fitter.setup
    stated = job.utc_offset or offsets.spelled(setup.utc_offset or "")
    references = unit.reference_paths(setup, job.setup)
    for path in _files(job, setup):
        try:
            found = spectra.read(path, setup.range_nm)
            if path.resolve() in references:
                names = setup.lamp_name, setup.dark_name
                found = [s for s in found if not any(map(s.is_called, names))]
            modified = path.stat().st_mtime_ns // 1000, stamps.MODIFIED
            for spectrum in found:
                when = spectrum.stamp.resolve(stated) if spectrum.stamp else modified
                yield _Scan(spectrum.name, *when, fitter.fit(spectrum))
        except stamps.UnclearZoneError as error:
            raise UserError(f"{path}: {error}") from error
        except (UserError, OSError) as error:
            skipped.append(describe(error))


def _tabulate(
    fitter: Fitter, scans: Iterator[_Scan], is_synthetic: bool
) -> tuple[Rows, _Scan | None]:
    """Rows in time order, and the scan with the deepest bands."""
    names = unit.quantities(fitter)
    reported = [index for index, _ in names.values()]
    strongest, best = None, (False, -1.0)
    records: list[tuple[Any, ...]] = []
    for scan in scans:
        rank = not scan.fit.flag, float(np.nansum(scan.fit.bands[reported] ** 2))
        if rank > best:
            strongest, best = scan, rank
        values = unit.values(fitter, scan.fit)
        records.append((*scan[:3], scan.fit.flag or None, *values.values()))
    if not records:
        return Rows.join([]), None
    records.sort(key=lambda record: record[1])
    labels, times_us, time_sources, flagged, *numbers = zip(*records, strict=True)
    columns: dict[str, Column] = {}
    for name, column in zip(values, numbers, strict=True):
        columns[name] = np.array(column, float)
        if name.endswith(flags.UNCERTAINTY):
            columns[name.removesuffix(flags.UNCERTAINTY) + flags.FLAG] = np.array(flagged, object)
    if is_synthetic:
        columns[unit.SYNTHETIC] = np.ones(len(records))
    columns["spectrum"] = np.array(labels, object)
    columns["time_source"] = np.array(time_sources, object)
    return Rows(np.array(times_us, np.int64), columns), strongest


def _summary(fitter: Fitter, rows: Rows) -> dict[str, Any]:
    gases, names = {}, list(unit.quantities(fitter))
    for name in names:
        values = flags.usable(rows, name)
        is_usable = ~np.isnan(values)
        sds = rows.numbers(name + flags.UNCERTAINTY)[is_usable]
        gases[name] = {
            "unit": quantities.unit(name) or unit.COLUMN_UNIT,
            "mean": float(values[is_usable].mean()) if len(sds) else None,
            "median_sd": float(np.median(sds)) if len(sds) else None,
        }
    words = " ".join(filter(None, rows.columns[names[0] + flags.FLAG])).split()
    return {
        "rows": len(rows),
        "synthetic": unit.SYNTHETIC in rows.columns,
        "time_sources": dict(Counter(rows.columns["time_source"])),
        "flags": dict(Counter(words)),
        "gases": gases,
    }
