"""Spectra and cross-sections as instruments and databases write them."""

import gzip
from pathlib import Path

import numpy as np
import pytest

from p2pgrid.files import offsets
from p2pgrid.gusto import cross_sections, spectra, stamps, table
from p2pgrid.gusto.setup import CrossSectionFile, Setup
from p2pgrid.model.errors import UserError
from p2pgrid.model.times import iso

RANGE = (200.0, 300.0)
NM = np.arange(200.25, 300, 2.5)
COUNTS = 1000.5 + np.arange(len(NM)) % 7 * 100


def body(form, axis=NM):
    return "".join(form.format(*pair) + "\n" for pair in zip(axis, COUNTS, strict=True))


def joined(values, separator):
    return separator.join(map(str, values))


FORMS = {
    "spaces": body("  {}   {:e}"),
    "commas": "A title\n\nnm,counts\n" + body("{},{}\r\n,"),
    "decimal commas": body("{} {}").replace(".", ","),
    "quoted": body('"{}";"{:,}"'),
    "falling": "".join(body("{}\t{}").splitlines(True)[::-1]),
    "columns in another order": "Counts,Pixel,Wavelength\n" + body("{1},7,{0}"),
    "angstrom": body("{}\t{}", NM * 10),
    "wavenumbers": body("{}\t{}", 1e7 / NM),
    "SpectraSuite": "SpectraSuite Data File\n++++++\nDate: Fri Jan 15 16:15:16 GMT 2016\n"
    "Integration Time (usec): 20000 (USB2E1)\n>>>>>Begin Processed Spectral Data<<<<<\n"
    + body("{}\t{}").replace(".", ",")
    + ">>>>>End Processed Spectral Data<<<<<\n",
    "AvaSoft 7": "Integration time: 175 ms\nWave   ;Dark     ;Ref      ;Sample   ;Transmittance\n"
    "[nm]   ;[counts] ;[counts] ;[counts] ;[% transmittance] \n"
    + body("{};-3.4;6429.1;{};1.8").replace(".", ","),
    "AvaSoft 8": "\nIntegration time [ms]:   6.00\nWave   ;Sample   ;Dark     ;Reference;Scope\n"
    "[nm]   ;[counts] ;[counts] ;[counts]\n\n" + body(" {}; {};    0.000;    0.000"),
    "one row": f"nm,{joined(NM, ',')}\nfirst,{joined(COUNTS, ',')}\n",
}


def read(tmp_path, text):
    (tmp_path / "scan.txt").write_text(text)
    return spectra.read(tmp_path / "scan.txt", RANGE)


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_spectrum(tmp_path, form):
    (spectrum,) = read(tmp_path, FORMS[form])
    assert spectrum.wavelengths_nm == pytest.approx(NM)
    assert spectrum.counts == pytest.approx(COUNTS)


def test_a_time_series_has_a_row_for_each_spectrum(tmp_path):
    rows = [
        f"2024-03-01 09:00:0{n}.5\t170928360{n}500\t" + joined(COUNTS + n, "\t") for n in (0, 1)
    ]
    header = "Boxcar width: 2\n>>>>>Begin Spectral Data<<<<<\n\t\t" + joined(NM, "\t")
    _, second = read(tmp_path, "\n".join([header, *rows]))
    assert second.counts == pytest.approx(COUNTS + 1)
    assert iso(second.stamp.resolve(None)[0]) == "2024-03-01T09:00:01.500000Z"
    assert second.smoothed_pixels == 5


def test_spectra_may_be_headed_by_numbers(tmp_path):
    found = read(tmp_path, "wavelength,1,2\n" + body("{0},{1},{1}"))
    assert [(spectrum.name, len(spectrum.counts)) for spectrum in found] == [("1", 40), ("2", 40)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no table"),
        ("a\0b", "binary or UTF-16"),
        (body("{} {}").replace("225.25", "oops"), "line 11: 'oops' is not a number"),
        (body("{} {}").replace("225.25", "225.25 1"), "line 11 has 3 cells"),
        (body("{} {}", NM + 300), "misses range_nm"),
        (body("{} {}", range(40)), "pixel numbers"),
        (body("{} {}", np.linspace(100, 3000, 40)), "in nm or angstrom"),
    ],
    ids=range(7),
)
def test_a_bad_file_is_refused_by_its_cause(tmp_path, text, cause):
    with pytest.raises(UserError, match=cause):
        read(tmp_path, text)


def test_a_file_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "MAX_BYTES", 1 << 20)
    (tmp_path / "large.csv.gz").write_bytes(gzip.compress(b"1,2\n" * (1 << 19)))
    with pytest.raises(UserError, match="over 1 MiB"):
        table.read(tmp_path / "large.csv.gz")


@pytest.mark.parametrize(
    ("text", "offset", "time", "source"),
    [
        ("Sat Nov 17 14:36:15 NZDT 2018", "+01", "2018-11-17T01:36:15Z", stamps.HEADER),
        ("Sat Nov 17 14:36:15 GMT-03:30 2018", None, "2018-11-17T18:06:15Z", stamps.HEADER),
        ("Sat Nov 17 14:36:15 CST 2018", "+08:00", "2018-11-17T06:36:15Z", stamps.HEADER),
        ("2018-11-17 02:36:15 PM", None, "2018-11-17T14:36:15Z", stamps.HEADER_AS_UTC),
    ],
)
def test_times_in_headers(text, offset, time, source):
    time_us, how = stamps.find(text).resolve(offset and offsets.parse(offset))
    assert (iso(time_us), how) == (time, source)


def test_an_ambiguous_zone_is_not_guessed():
    with pytest.raises(stamps.UnclearZoneError, match="CST"):
        stamps.find("Sat Nov 17 14:36:15 CST 2018").resolve(None)


def test_a_real_file_agrees_with_its_column_in_a_table(real_data):
    folder = real_data / "uv" / "masaya_traverse"
    (spectrum,) = spectra.read(folder / "spectrum_00366.txt", RANGE)
    column = spectra.reference(folder / "spectra.csv.gz", "lamp", "spectrum_00366", RANGE)
    assert spectrum.at(column.wavelengths_nm) == pytest.approx(column.counts, abs=0.01)
    assert iso(spectrum.stamp.resolve(offsets.parse("-06:00"))[0]) == "2018-01-14T15:56:31Z"


@pytest.mark.parametrize(
    ("name", "points", "peak_nm", "peak_cm2"),
    [
        ("C6H6_293.0_0.0_36990.0-41785.0_09.xsc", 23_976, 252.95, 7.763e-18),
        ("NO2_Olive(2011)_298K_200-240nm.txt", 550, 226.21, 3.809e-19),
        ("NH3_leiden.csv", 2186, 201.1, 1.829e-17),
    ],
)
def test_real_cross_sections(real_data, name, points, peak_nm, peak_cm2):
    path = real_data / "uv" / "cross_sections" / name
    nm, cm2 = cross_sections.read(path, CrossSectionFile(gas="no", file=name), RANGE)
    peak = np.argmax(cm2 * (nm >= 200))
    assert (len(nm), round(nm[peak], 2)) == (points, peak_nm)
    assert cm2[peak] / peak_cm2 == pytest.approx(1, abs=1e-3)


def test_hitran_values_may_touch_but_not_be_missing(tmp_path):
    path, entry = tmp_path / "a.xsc", CrossSectionFile(gas="so2", file="a.xsc")
    header = f"{'SO2':>20}40000.000050000.0000      3 298.00\n"
    path.write_text(header + " 1.000E-18-2.000E-20 3.000E-18\n")
    assert cross_sections.read(path, entry, RANGE).cm2 * 1e18 == pytest.approx([3, -0.02, 1])
    path.write_text(header + " 1.000E-18-2.000E-20\n")
    with pytest.raises(UserError, match="has 2 values, and its header says 3"):
        cross_sections.read(path, entry, RANGE)


def test_the_level_beyond_a_noisy_end_is_the_same_on_any_grid():
    nm = np.arange(240, 260, 0.001)
    noisy = cross_sections.Curve(nm, np.random.default_rng(1).normal(1, 0.3, len(nm)))
    absorber = cross_sections.Absorber("toluene", False, [noisy])
    coarse, fine = (absorber.on(np.arange(200, 300, step))[0] for step in (0.02, 0.002))
    assert coarse == fine == pytest.approx(1, abs=0.1)


def test_files_are_joined_without_a_step_and_must_cover_the_range(tmp_path):
    def load(*parts):
        entries = []
        for low, high, cm2 in parts:
            np.savetxt(path := tmp_path / f"{low}.txt", [(nm, cm2) for nm in range(low, high + 1)])
            entries.append(CrossSectionFile(gas="NO2", file=str(path)))
        return cross_sections.load(Setup(slit=0.5, cross_sections=entries), Path())

    (no2,) = load((190, 240, 1e-19), (230, 310, 2e-19))
    curve = no2.on(np.arange(200, 300, 0.1)) * 1e19
    assert curve[[0, 350, -1]] == pytest.approx([1, 1, 2])
    assert abs(np.diff(curve)).max() < 0.06
    with pytest.raises(UserError, match=r"no2 stops at 230\.0 nm"):
        load((230, 310, 2e-19))
    with pytest.raises(UserError, match="not in cm² per molecule"):
        load((190, 310, 2.5))
