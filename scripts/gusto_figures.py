"""Measures the GUSTO fit against its targets, and exits 1 on a miss.

    P2PGRID_DATA=FOLDER python scripts/gusto_figures.py [SCANS]

The spectra behind the accuracy and the speed are synthetic, made from measured cross-sections.
"""

import csv
import os
import sys
import time
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from p2pgrid.gusto import slit, spectra, unit
from p2pgrid.gusto.fit import Fitter
from p2pgrid.gusto.setup import CrossSectionFile, Setup, Simulated

FILES = [
    ("so2", "SO2_298.0_0.0_23995.0-43985.0_09.xsc"),
    ("so2", "SO2_Danielache(2008)_293K_183-350nm(32SO2).txt"),
    ("no", "NO_leiden.csv"),
    ("no2", "NO2_Olive(2011)_298K_200-240nm.txt"),
    ("no2", "NO2_Bogumil(2003)_293K_230-930nm.txt"),
    ("o3", "O3_Serdyuchenko(2014)_293K_213-1100nm(2013 version).txt"),
    ("o3", "O3_leiden.csv"),
    ("nh3", "NH3_leiden.csv"),
    ("benzene", "C6H6_293.0_0.0_36990.0-41785.0_09.xsc"),
    ("benzene", "C6H6_Dawes(2017)_298K_115-330nm.txt"),
    ("toluene", "C7H8_293.0_0.0_35990.0-41285.0_09.xsc"),
]
GASES = ["so2", "no", "no2", "o3", "nh3", "benzene"]
AIR_PPB = {
    "clean": [0, 0, 0, 0, 0, 0, 0],
    "ambient": [1, 5, 15, 30, 3, 0.3, 0.6],
    "roadside": [5, 150, 60, 10, 15, 2, 5],
    "plume": [500, 2000, 500, 100, 300, 200, 200],
}
# The lamp reference's noise is part of the uncertainty, so it is taken afresh now and then.
SCANS_PER_REFERENCE = 50


def laboratory_setup(data, seed=1):
    folder = data / "uv" / "cross_sections"
    files = [
        CrossSectionFile(gas=gas, file=str(folder / name), interferent=gas not in GASES)
        for gas, name in FILES
    ]
    return Setup(slit=0.5, path_m=20, cross_sections=files, simulated=Simulated(seed=seed))


def trial(setup, amounts, scans, assumed_slit_nm=None):
    """Errors and stated uncertainties in ppb by scan and gas, the flagged share, and CPU time."""
    source, fitter = unit.simulated(setup, Path())
    ppb = dict(zip([*GASES, "toluene"], amounts, strict=True))
    fits, cpu_s = [], 0.0
    for number in range(scans):
        if number % SCANS_PER_REFERENCE == 0:
            assumed = slit.gaussian(assumed_slit_nm or setup.slit)
            fitter = Fitter(setup, fitter.absorbers, assumed, *source.references())
        scan, began = source.scan(ppb), time.process_time()
        fits.append(fitter.fit(scan))
        cpu_s += time.process_time() - began
    found = np.array([fit.columns[:6] for fit in fits]) / setup.column_per_ppb
    sds = np.array([fit.column_sds[:6] for fit in fits]) / setup.column_per_ppb
    return found - amounts[:6], sds, np.mean([bool(fit.flag) for fit in fits]), cpu_s


def accuracy(data, scans):
    misses, slowest = [], np.inf
    print("| Air | Gas | True, ppb | Bias | Stated sd | Scatter | Within 1 sd | Within 2 sd |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for seed, (air, amounts) in enumerate(AIR_PPB.items()):
        errors, sds, flagged, cpu_s = trial(laboratory_setup(data, seed), amounts, scans)
        slowest = min(slowest, scans / cpu_s)
        if flagged > 0.01:
            misses.append(f"{flagged:.1%} of the scans of {air} air are flagged")
        for gas, truth, error, sd in zip(GASES, amounts, errors.T, sds.T, strict=False):
            covered = {
                claim: np.mean(abs(error) <= k * sd) for k, claim in ((1, 0.683), (2, 0.954))
            }
            print(
                f"| {air} | {gas} | {truth:g} | {error.mean():+.2f} | {sd.mean():.2f} | "
                f"{error.std():.2f} | {covered[0.683]:.1%} | {covered[0.954]:.1%} |"
            )
            if abs(error.mean()) > max(0.02 * truth, sd.mean()):
                misses.append(f"{gas} is biased in {air} air")
            for claim, share in covered.items():
                # Three standard errors of a share, since 48 of them are tested.
                margin = 3 * np.sqrt(claim * (1 - claim) / scans)
                # With no gas the shift is unknown, which rightly widens the uncertainty.
                if share < claim - margin or (any(amounts) and share > claim + margin):
                    misses.append(f"{gas} in {air} air is covered {share:.1%}, not {claim:.1%}")
    print(f"\nFits per CPU second, in the slowest air: {slowest:.0f}")
    return misses + ["under 200 fits a second"] * (slowest < 200)


def wrong_slit(data):
    amounts = AIR_PPB["roadside"]
    errors, *_ = trial(laboratory_setup(data), amounts, 200, assumed_slit_nm=0.55)
    biases = ", ".join(f"{g} {e:+.2f}" for g, e in zip(GASES, errors.mean(axis=0), strict=True))
    print(f"Roadside bias in ppb with the slit stated 10% too wide: {biases}")


def masaya_setup(data):
    folder = data / "uv" / "masaya_scan"
    table, references = str(folder / "spectra.csv.gz"), str(folder / "references.csv")
    nm = spectra.read(Path(table), (300, 330))[0].wavelengths_nm
    setup = Setup(slit=0, range_nm=(float(nm[442]), float(nm[594])), background_degree=3)
    return replace(
        setup,
        full_scale_counts=15 * 4095,  # Sums of fifteen 12-bit readouts.
        lamp=table,
        lamp_name="sky",
        dark=table,
        dark_name="dark",
        cross_sections=[
            CrossSectionFile(gas=gas, file=references, interferent=gas != "so2")
            for gas in ("so2", "o3", "ring")
        ],
    )


def masaya(data):
    """Fitted and logged SO2 columns, and the flags, of the scans that the log calls good."""
    setup = masaya_setup(data)
    fitter = unit.real(setup, Path())
    with (data / "uv" / "masaya_scan" / "retrieved.csv").open() as file:
        logged = {
            row["spectrum"]: float(row["column(SO2)"])
            for row in csv.DictReader(file)
            if row["isgoodpoint"] == "1" and row["spectrum"].startswith("scan")
        }
    fits = {s.name: fitter.fit(s) for s in spectra.read(Path(setup.lamp), setup.range_nm)}
    fitted = [fits[name].columns[0] for name in logged]
    return fitted, list(logged.values()), [fits[name].flag for name in logged]


def main():
    if "P2PGRID_DATA" not in os.environ:
        sys.exit("set P2PGRID_DATA to the folder of real measurements")
    data = Path(os.environ["P2PGRID_DATA"])
    misses = accuracy(data, int(sys.argv[1]) if sys.argv[1:] else 1000)
    wrong_slit(data)
    fitted, logged, flags = masaya(data)
    correlation, slope = (
        np.corrcoef(fitted, logged)[0, 1],
        np.polyfit(logged, fitted, 1)[0] / 2.5e15,
    )
    print(
        f"Masaya, measured: r = {correlation:.4f} and slope {slope:.2f} over {len(fitted)} scans, "
        f"{sum(map(bool, flags))} flagged"
    )
    if not correlation >= 0.99:
        misses.append("Masaya correlates under 0.99")
    sys.exit("\n".join(f"MISS: {miss}" for miss in misses) or 0)


if __name__ == "__main__":
    main()
