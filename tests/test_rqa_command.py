"""`rqa` on sources. All series are synthetic, but for those from `real_data`."""

import json
import threading

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from processes import error_line
from reporting import command, station
from rqa_figures import six_years
from test_rqa import measures, walk

from p2pgrid.analysis import FileNote, UserError, rqa, rqa_table
from p2pgrid.analysis.recurrence import jobs, plots
from p2pgrid.analysis.recurrence.measures import MEASURES

FIXED = {"dim": 2, "delay": 1, "radius": 1}
OPTIONS = "--dim", 2, "--delay", 1, "--radius", 1


def of(row):
    return {name: row[name] for name in MEASURES}


@pytest.fixture
def city():
    a, b = 40 + walk(1500).round(3), 40 + walk(1500, 1).round(3)
    return pd.concat([station("A", no2=a, o3=np.roll(2 * a, 3)), station("B $x^$", no2=b)])


@pytest.fixture
def file(city, tmp_path):
    city.to_csv(tmp_path / "city.csv", index=False)
    return tmp_path / "city.csv"


def test_each_month_is_that_months_own_analysis_with_one_embedding(city):
    table = rqa_table(
        city, by="month", stations="a", pollutants="NO2", start="2023-01-09", end="2023-03"
    )
    assert table["start"].dt.month.tolist() == [1, 2]
    assert table["capture"].tolist() == [round(23 / 31, 4), 1]
    ((dim, delay),) = set(zip(table["dim"], table["delay"], strict=True))
    february = rqa(city["no2"].to_numpy()[744:1416], dim=dim, delay=delay)
    assert of(table.iloc[1]) == measures(february)
    assert len(rqa_table(city, by="year", **FIXED)) == 3


def test_windows_slide_and_are_the_same_for_every_series(city):
    late = station("C", start="2023-01-08", no2=walk(1000))
    table = rqa_table(pd.concat([city, late]), window="20d", step="15d", pollutants="no2", **FIXED)
    starts = table.groupby("station")["start"].agg(lambda times: times.dt.day_of_year.tolist())
    assert starts.tolist() == [[1, 16, 31]] * 3
    assert of(table.iloc[1]) == measures(rqa(city["no2"].to_numpy()[360:840], **FIXED))


def test_short_periods_are_measured_at_the_same_time_and_come_back_in_order(city, monkeypatch):
    asked = {"window": "20d", "step": "8d", "dim": 2}
    alone, outcome, meeting = (
        rqa_table(city, **asked, threads=1),
        jobs._outcome,
        threading.Barrier(2),
    )

    def in_pairs(*arguments):
        meeting.wait(30)
        return outcome(*arguments)

    monkeypatch.setattr(jobs, "_outcome", in_pairs)
    assert len(alone) == 18 and rqa_table(city, **asked, threads=2).equals(alone)


def test_a_series_past_the_last_window_and_a_rate_of_the_identity_alone_are_told(city):
    late = station("C", start="2023-03-02", no2=walk(60))
    with pytest.warns(FileNote) as notes:
        rqa_table(pd.concat([city, late]), window="30d", dim=2, delay=1, radius=0.001)
    told = "\n".join(str(note.message) for note in notes)
    assert "NO2 at C lies outside every whole window" in told
    assert "In 6 of 6 rows, most of rec is the line of identity" in told


def test_absent_rows_flagged_values_and_daily_means_are_all_gaps():
    x = walk(300)
    frame = station("A", no2=x, no2_flag=None, period_s=np.nan)
    frame.loc[50:59, "no2_flag"], frame.loc[60, "no2_flag"] = "stuck", "imputed"
    frame.loc[72, "period_s"] = 86_400
    found = rqa(frame.drop(range(200, 230)), **FIXED)
    x[[*range(50, 61), 72, *range(200, 230)]] = np.nan
    assert found == rqa(x, **FIXED)


def test_a_series_keeps_its_own_pace_unless_it_is_averaged():
    x = walk(1200)
    frame = station("A", "15min", pm25=x)
    assert rqa(frame, **FIXED) == rqa(x, **FIXED)
    frame.loc[7, "time"] += pd.Timedelta("6min")
    with pytest.raises(UserError, match=r"PM2\.5 at A is irregularly spaced.*--average"):
        rqa_table(frame)
    (row,) = rqa_table(frame, average="1h", **FIXED).to_dict("records")
    assert row["spacing"] == "1h"
    assert of(row) == pytest.approx(measures(rqa(x.reshape(-1, 4).mean(1), **FIXED)))


def test_what_is_left_out_or_doubtful_is_told_and_the_rest_is_done():
    x = walk(1500)
    x[744:1416] = np.nan
    frame = station(
        "A", no2=x, so2=3.0, co=np.arange(1500) % 2, no=np.where(np.arange(1500) % 9, x, np.nan)
    )
    with pytest.warns(FileNote) as notes:
        table = rqa_table(frame, by="month", dim=2, delay=1)
    told = "\n".join(str(note.message) for note in notes)
    assert "NO2 at A from 2023-02-01T00:00:00Z is too short" in told
    assert "SO2 at A is constant at 3" in told
    assert "No radius gives a rate near 0.05 in 3 of 7 rows" in told
    assert "In 2 of 7 rows, gaps leave under 10 states in a row" in told
    assert table["pollutant"].value_counts().to_dict() == {"co": 3, "no2": 2, "no": 2}


def test_cross_recurrence_pairs_quantities_stations_and_sources(city):
    asked = {"dim": 3, "delay": 2, "stations": "A"}
    (row,) = rqa_table(city, with_="no2", **asked).to_dict("records")
    assert (row["pollutant"], row["peak_lag"], row["standardised"]) == ("o3", 3, True)
    (row,) = rqa_table(city, with_station="b $x^$", pollutants="no2", **asked).to_dict("records")
    a, b = city["no2"].to_numpy().reshape(2, -1)
    assert of(row) == measures(rqa(a, b, dim=3, delay=2)) and not row["standardised"]
    roads = station("Road", start="2023-01-02", Traffic=900 + 50 * a[26:])
    assert rqa(city, roads, pollutants="no2", with_="traffic", **asked).peak_lag == 2


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"by": "week"}, "month or year"),
        ({"by": "month", "window": "1w"}, "not both"),
        ({"step": "1d"}, "needs --window"),
        ({"window": "1M"}, "--window: 1M could be minutes or months"),
        ({"window": 100}, "a duration as text"),
        ({"average": "15m"}, "no two values in a row"),
        ({"window": "99w"}, "too short for a window"),
        ({"window": "1d", "step": "1s"}, "raise --step"),
        ({"window": "3h"}, "too short"),
        ({"pollutants": "pm10"}, "no quantity 'pm10'"),
        ({"start": "2030"}, "no usable no2 or o3"),
        ({"pollutants": "no2", "with_": "no2"}, "its own partner"),
        ({"stations": "B $x^$", "with_": "o3"}, "no O3 to be set against"),
        ({"with_": "wd"}, "wd is a direction"),
        ({"colour": 1}, "no option 'colour'"),
    ],
)
def test_a_question_that_cannot_be_answered(city, asked, cause):
    with pytest.raises(UserError, match=cause):
        rqa_table(city.assign(wd=90), **asked)


def test_one_result_needs_one_series(city):
    with pytest.raises(UserError, match="that is 3 series"):
        rqa(city)
    with pytest.raises(UserError, match="takes a source"):
        rqa_table(city["no2"])


@pytest.mark.filterwarnings("ignore::p2pgrid.analysis.FileNote")
def test_a_file_and_a_warehouse_give_the_same(file, where):
    command("import", file, "--warehouse", where)
    ours, stored = (json.loads(command("rqa", s, *OPTIONS, "--json").stdout) for s in (file, where))
    assert ours == stored and len(ours["rows"]) == 3
    assert of(ours["rows"][0]) == measures(rqa(file, stations="A", pollutants="no2", **FIXED))


def test_every_setting_reaches_the_analysis(file, city):
    asked = {"dim": 3, "delay": 4, "radius_sd": 0.7, "norm": "max", "theiler": 9}
    asked |= {"min_line": 5, "min_vertical": 6, "threads": 1}
    words = [
        word for name, value in asked.items() for word in (f"--{name.replace('_', '-')}", value)
    ]
    shown = command("rqa", file, "--pollutant", "o3", "--standardise", *words, "--json").stdout
    found = rqa(city["o3"].dropna().to_numpy(), standardise=True, **asked)
    (row,) = json.loads(shown)["rows"]
    assert of(row) == measures(found) and row["radius"] == pytest.approx(0.7)


def test_tables_and_plots_are_written(file, tmp_path):
    out, plot, boxes = (tmp_path / name for name in ("out.csv", "plot.png", "boxes.svg"))
    options = *OPTIONS, "--by", "month", "--pollutant", "no2", "--until", "2023-02-01"
    shown = command("rqa", file, *options).stdout
    assert "NO2 at B $x^$: steps of 1h, dimension 2, delay 1" in shown and "2023-01-01 " in shown
    command("rqa", file, *options, "-o", out, "--plot", plot, "--box-plot", boxes)
    assert pd.read_csv(out)["end"].tolist() == ["2023-02-01T00:00:00Z"] * 2
    assert plot.read_bytes().startswith(b"\x89PNG") and "Trapping time" in boxes.read_text()
    for words, cause in (
        (("-o", file), "the source itself"),
        (("--plot", tmp_path / "plot.doc"), "ends in .png"),
        (("--plot", plot, "--box-plot", plot), "a file each"),
        (("--plot", plot, "--window", "1d"), "at most 36"),
    ):
        with pytest.raises(UserError, match=cause):
            command("rqa", file, *words)


def test_a_failure_is_one_line(tmp_path):
    assert "missing.csv" in error_line("rqa", tmp_path / "missing.csv")


@pytest.mark.filterwarnings("ignore::p2pgrid.analysis.FileNote")
def test_the_papers_lead_of_so2_holds_for_an_absolute_radius_and_not_at_equal_rates(real_data):
    table = six_years(real_data)[["time", "station", "no", "no2", "so2", "pm10"]]
    asked = {"by": "month", "dim": 5, "delay": 18, "start": "2009"}
    absolute, equal = rqa_table(table, radius=5, **asked), rqa_table(table, **asked)
    rates = absolute.groupby("pollutant")["rec"].median()
    assert rates["so2"] > 10 * rates.drop("so2").max()
    assert absolute.groupby("pollutant")["det"].median().idxmax() == "so2"
    assert equal.groupby("pollutant")["det"].median().idxmin() == "so2"
    # A box for each pollutant and year.
    plots.box_plots(figure := Figure(), equal)
    assert [len(axes.patches) for axes in figure.axes] == [8] * 8
