"""`calibrate`, on real co-locations and on made-up ones."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from processes import document, error_line, output

from p2pgrid.analysis.calibrating import Request, Side, calibrate
from p2pgrid.model.datasets import FileOptions
from p2pgrid.model.errors import UserError
from p2pgrid.model.times import duration_us
from p2pgrid.sensors import calibrations

HOURS = pd.date_range("2024-01-01", periods=200, freq="h", tz="UTC")
TRUTH = np.random.default_rng(0).lognormal(2.5, 0.5, len(HOURS))


def fit(folder, sensor, reference, quantity="pm25"):
    sides = (Side(str(side[0]), *side[1:]) for side in (sensor, reference))
    since = datetime(2024, 6, 1, tzinfo=UTC)
    request = Request(quantity, *sides, duration_us("1h"), 0.3, since, folder, FileOptions())
    return calibrate(request, print)


def made_up(folder, **columns):
    """A sensor's table beside a reference's."""
    pd.DataFrame({"time": HOURS, "station": "park", **columns}).to_csv(
        folder / "a.csv", index=False
    )
    pd.DataFrame({"time": HOURS, "pm25": TRUTH}).to_csv(folder / "b.csv", index=False)
    return fit(folder, (folder / "a.csv", None, None, False), (folder / "b.csv", None, None, False))


@pytest.mark.parametrize(
    ("file", "quantity", "sensor", "reference"),
    [
        ("no2_o3", "no2", "LCS1", "NO2"),
        ("no2_o3", "o3", "LCS2", "O3"),
        ("pm25_spring", "pm25", "LCS3", "PM2.5_Fidas200"),
        ("pm25_autumn", "pm25", "LCS3", "PM2.5_Fidas200"),
    ],
)
def test_it_lowers_the_held_out_error_on_quant(
    tmp_path, real_data, capsys, file, quantity, sensor, reference
):
    path, is_ppb = real_data / f"colocation/quant_{file}.csv", quantity != "pm25"
    found = fit(tmp_path, (path, sensor, None, is_ppb), (path, reference, None, is_ppb), quantity)
    assert capsys.readouterr().out.count("wide table") == 1
    table = pd.read_csv(path).dropna(subset=[sensor, reference])
    later = table[table.Timestamp >= found["held_out"]["start"]]
    factor = {"no2": 1.9125, "o3": 1.9957}.get(quantity, 1)
    (written,) = calibrations.read(tmp_path / "calibrations.toml")
    errors = written.slope * factor * later[sensor] + written.intercept - factor * later[reference]
    assert found["after"]["rmse"] == pytest.approx(np.sqrt((errors**2).mean()), rel=0.002)
    assert found["after"]["rmse"] < 0.8 * found["before"]["rmse"]
    assert found["fitted"]["end"] <= found["held_out"]["start"]


def test_a_reference_that_is_an_hour_out_is_noticed_and_can_be_moved(tmp_path, real_data):
    command = ["calibrate", real_data / "colocation/quant_pm25_spring.csv", "-o", tmp_path]
    command += ["--quantity", "PM2.5", "--column", "lcs4", "--reference-column", "PM2.5_BAM1020"]
    assert "times moved by -1 h" in output(*command)
    assert not list(tmp_path.iterdir())
    found = document(*command, "--shift", -1, "--since", "2020-06-01")
    assert found["after"]["rmse"] < found["before"]["rmse"]
    assert (
        calibrations.read(tmp_path / "calibrations.toml")[0].since.date().isoformat()
        == "2020-06-01"
    )
    assert "name the reference" in error_line(*command[:6])


def test_it_fits_the_values_before_an_earlier_calibration_and_leaves_out_flagged_ones(tmp_path):
    raw, flag = 2 * TRUTH + 4, np.where(np.arange(200) % 10, None, "warm-up")
    raw[::10] = 999
    is_old = np.arange(200) >= 100
    found = made_up(
        tmp_path,
        pm25=np.where(is_old, 7 * raw, raw),
        pm25_raw=np.where(is_old, raw, np.nan),
        pm25_correction=np.where(is_old, "cal-2023-01-01", None),
        pm25_flag=flag,
    )
    assert (found["slope"], found["intercept"], found["station"]) == (0.5, -2, "park")
    path = tmp_path / "calibrations.toml"
    assert [len(calibrations.read(path, station)) for station in ("park", "kerb")] == [1, 0]


def test_a_publishers_daily_means_stay_out_of_the_hours(tmp_path):
    days = HOURS[::24]
    found = made_up(
        tmp_path,
        time=HOURS.append(days),
        pm25=np.append(2 * TRUTH, np.full(len(days), 90)),
        period_s=np.repeat([np.nan, 86_400], [len(HOURS), len(days)]),
    )
    assert found["slope"] == 0.5


@pytest.mark.parametrize(
    ("values", "objection"),
    [
        (TRUTH + np.where(np.arange(200) < 140, 5, 0), "does not lower the error"),
        (np.random.default_rng(1).normal(50, 9, 200), "does not follow"),
    ],
)
def test_a_fit_that_does_not_help_is_reported_and_not_written(tmp_path, values, objection):
    found = made_up(tmp_path, pm25=values)
    assert objection in found["objection"]
    assert not (tmp_path / "calibrations.toml").exists()


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"pm25": 5}, "constant"),
        ({"pm10": TRUTH}, "no column pm25. It has pm10"),
        ({"pm25": TRUTH, "station": ["a", "b"] * 100}, "for a, b: say which station"),
        ({"pm25": TRUTH, "time": HOURS + pd.Timedelta(days=8)}, "share 8 periods"),
        ({"pm25": TRUTH, "time": pd.date_range("2024", periods=200)}, "raise --average"),
    ],
)
def test_what_cannot_be_fitted_is_refused_with_its_cause(tmp_path, columns, message):
    with pytest.raises(UserError, match=message):
        made_up(tmp_path, **columns)
