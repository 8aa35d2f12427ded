"""Every series made here is synthetic. Those from `real_data` are measurements."""

import numpy as np
import pandas as pd
import pytest
import rdata
from processes import document, error_line, output
from reporting import station

from p2pgrid.analysis import UserError, aqi, read, running_means

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:rdata")

# Each level's range in µg/m³, as it is printed.
LEVELS = {
    "daqi": {
        "o3": "0-33 34-66 67-100 101-120 121-140 141-160 161-187 188-213 214-240 241-9000",
        "no2": "0-67 68-134 135-200 201-267 268-334 335-400 401-467 468-534 535-600 601-9000",
        "so2": "0-88 89-177 178-266 267-354 355-443 444-532 533-710 711-887 888-1064 1065-9000",
        "pm25": "0-11 12-23 24-35 36-41 42-47 48-53 54-58 59-64 65-70 71-9000",
        "pm10": "0-16 17-33 34-50 51-58 59-66 67-75 76-83 84-91 92-100 101-9000",
    },
    "eaqi": {
        "pm25": "0-5 6-15 16-50 51-90 91-140 141-9000",
        "pm10": "0-15 16-45 46-120 121-195 196-270 271-9000",
        "o3": "0-60 61-100 101-120 121-160 161-180 181-9000",
        "no2": "0-10 11-25 26-60 61-100 101-150 151-9000",
        "so2": "0-20 21-40 41-125 126-190 191-275 276-9000",
    },
}
EPA_INDICES = [0, 50, 51, 100, 101, 150, 151, 200, 201, 300, 301, 500]
# The concentration at each of those, and a little less than the precision it is truncated to.
EPA = {
    "pm25": ([0, 9.0, 9.1, 35.4, 35.5, 55.4, 55.5, 125.4, 125.5, 225.4, 225.5, 325.4], 0.099),
    "pm10": ([0, 54, 55, 154, 155, 254, 255, 354, 355, 424, 425, 604], 0.99),
    "co": ([0, 4.4, 4.5, 9.4, 9.5, 12.4, 12.5, 15.4, 15.5, 30.4, 30.5, 50.4], 0.099),
    "no2": ([0, 53, 54, 100, 101, 360, 361, 649, 650, 1249, 1250, 2049], 0.99),
    "so2": ([0, 35, 36, 75, 76, 185, 186, 304, 305, 604, 605, 1004], 0.99),
    "o3": ([0, 54, 55, 70, 71, 85, 86, 105, 106, 200], 0.99),
}
# From ppb, or ppm of CO, at 20 °C.
TO_MASS = {"no2": 46.006, "so2": 64.066, "o3": 47.998, "co": 28.010}
TO_MASS = {gas: grams / 24.055 for gas, grams in TO_MASS.items()}


def series(every="h", name="A", **columns):
    return station(name, every, "2024-03-01", **columns)


def steady(index, pollutant, values):
    """The days of stations that each have one value all day."""
    stations = (series(name=f"{n:03}", **{pollutant: [v] * 24}) for n, v in enumerate(values))
    return aqi(pd.concat(stations), index)


@pytest.mark.parametrize(
    ("index", "pollutant"), [(index, name) for index in LEVELS for name in LEVELS[index]]
)
def test_both_ends_of_every_level_with_halves_rounded_up(index, pollutant):
    ranges = [map(int, text.split("-")) for text in LEVELS[index][pollutant].split()]
    values = [value for low, high in ranges for value in (low - 0.5, low, high, high + 0.499)]
    days = steady(index, pollutant, values)
    expected = np.repeat(np.arange(len(ranges)) + 1, 4).tolist()
    assert days[pollutant].tolist() == days["index"].tolist() == expected


@pytest.mark.parametrize("pollutant", EPA)
def test_both_ends_of_every_epa_category_with_truncation(pollutant):
    ends, nearly_a_step = EPA[pollutant]
    values = np.add.outer(ends, [0, nearly_a_step]).ravel() * TO_MASS.get(pollutant, 1)
    expected = np.repeat(EPA_INDICES[: len(ends)], 2).tolist()
    assert steady("epa", pollutant, values)["index"].tolist() == expected


def test_epa_interpolates_and_goes_on_above_500():
    assert steady("epa", "pm25", [-3, 6, 35.9, 425.3])["index"].tolist() == [0, 33, 102, 699]


def one_hour_of(pollutant, peaks_ppb):
    days = [[0] * 12 + [peak * TO_MASS[pollutant]] + [0] * 11 for peak in peaks_ppb]
    return aqi(series(**{pollutant: np.ravel(days)}), "epa")["index"].tolist()


def test_epa_takes_one_hour_of_ozone_from_125_ppb():
    assert one_hour_of("o3", [125, 164, 165, 204, 205, 404, 405, 604]) == EPA_INDICES[4:]
    # Its 8-hour mean is 15 ppb.
    assert one_hour_of("o3", [124]) == [14]
    assert steady("epa", "o3", [250 * TO_MASS["o3"]])["index"].tolist() == [300]


def test_epa_holds_an_hour_of_so2_to_200():
    assert one_hour_of("so2", [304, 305, 2000]) == [200, 200, 200]


def test_bands():
    daqi = steady("daqi", "pm10", [50, 51, 75, 76, 100, 101])["band"].tolist()
    assert daqi == ["Low", "Moderate", "Moderate", "High", "High", "Very High"]
    epa = steady("epa", "pm10", [0, 54, 55, 424, 425])["band"].tolist()
    assert epa == ["Good", "Good", "Moderate", "Very Unhealthy", "Hazardous"]
    assert steady("eaqi", "no2", [11, 151])["band"].tolist() == ["Fair", "Extremely poor"]


def test_the_worst_pollutant_sets_the_index_and_the_rest_are_named():
    pm25 = [40] * 18 + [None] * 6 + [40] * 17 + [None] * 31
    no2 = [10] * 23 + [140] + [70] + [None] * 47
    days = aqi(series(pm25=pm25, no2=no2, pm10=[None] * 71 + [500]))
    assert days["index"].tolist() == [4, 2, pd.NA]
    assert days["worst"].tolist() == ["pm25", "no2", ""]
    assert days["lacking"].tolist() == ["o3 so2 pm10", "o3 so2 pm25 pm10", "no2 o3 so2 pm25 pm10"]
    assert days["partial"].tolist() == ["", "no2", ""]


def test_only_the_last_mean_is_rounded():
    # Rounded first, these hours would average 11.67.
    assert aqi(series(pm25=[11.5, 11.5, 11.0] * 8))["index"].tolist() == [1]


def test_flagged_values_stay_out():
    frame = series(no2=[900] + [10] * 23, no2_flag=["stuck"] + [None] * 23)
    assert aqi(frame)["index"].tolist() == [1]


def test_a_running_mean_belongs_to_the_day_it_ends_in_the_uk_and_starts_in_the_us():
    frame = series(o3=[0] * 20 + [160] * 8 + [0] * 20)
    assert aqi(frame)["o3_concentration"].tolist() == [80, 160]
    assert aqi(frame, "epa")["o3_concentration"].tolist() == [160, 80]
    assert aqi(frame, start="2024-03-02T12:00")["o3_concentration"].tolist() == [160]
    assert aqi(frame, "epa", end="2024-03-02")["o3_concentration"].tolist() == [160]


def test_so2_is_by_the_quarter_hour_or_else_marked_partial():
    quarters = series("15min", so2=[400] + [0] * 95)
    assert aqi(quarters).loc[0, ["so2", "partial"]].tolist() == [5, ""]
    assert aqi(read(quarters, average="1h")).loc[0, ["so2", "partial"]].tolist() == [2, "so2"]
    assert aqi(series("10min", so2=[100] * 144)).loc[0, ["so2", "partial"]].tolist() == [2, ""]


def test_a_publishers_daily_means_serve_for_particles_only():
    days = aqi(series("D", pm10=[60, 10], no2=[300, 300], o3=[90, 90], period_s=86_400))
    assert days["index"].tolist() == [5, 1]
    assert set(days["lacking"]) == {"no2 o3 so2 pm25"}


def test_running_means_are_of_hourly_means_that_leave_out_flagged_values():
    halves = series("30min", o3=[0, 20] * 8 + [900] * 2, o3_flag=[None] * 16 + ["imputed"] * 2)
    assert running_means(halves[::-1], "O3", 8)["o3"].tolist() == [10] * 5
    with pytest.raises(UserError, match="hours is a whole number"):
        running_means(halves, "o3", 0)


def test_a_direction_by_any_name_is_not_averaged_as_a_number():
    frame = series(wind_direction=[350, 10] * 12, ws=2)
    assert read(frame, average="1h")["wind_direction"].tolist() == [350, 10] * 12
    assert read(frame, average="1d")["wind_direction"].isna().all()


@pytest.mark.parametrize("average", ["1h", "1d", "1w"])
def test_means_are_the_same_however_the_readings_are_parted(average, monkeypatch):
    values = np.random.default_rng(0).random(2016)
    published = series("D", "B", no2=values[:14], period_s=86_400)
    published["time"] += pd.Timedelta(hours=11)
    frame = pd.concat([series("10min", "C", no2=values), series(no2=values[:336]), published])
    whole = read(frame, average=average, start="2024-03-01", capture=0)
    monkeypatch.setattr("p2pgrid.source._ROWS_AT_ONCE", 101)
    monkeypatch.setattr("p2pgrid.analysis.means._ROWS_PER_STATION", 50)
    pd.testing.assert_frame_equal(read(frame, average=average, capture=0), whole)
    assert whole["station"][:2].tolist() == ["A", "C" if average == "1h" else "B"]


@pytest.fixture(scope="module")
def aberdeen(real_data):
    path = real_data / "formats/openair/ABD_2015.RData"
    constructors = {**rdata.conversion.DEFAULT_CLASS_MAP}
    constructors["POSIXct"] = lambda seconds, _: pd.to_datetime(seconds, unit="s", utc=True)
    names = {"date": "time", "code": "station", "O3": "o3", "PM10": "pm10", "PM2.5": "pm25"}
    return {
        name.removeprefix("ABD_2015"): table.rename(columns=names).filter(names.values())
        for name, table in rdata.read_rda(path, constructor_dict=constructors).items()
    }


def assert_as_defras(times, values, defra, pollutant):
    theirs = defra.set_index("time")[pollutant]["2015-01-02":]
    ours = values.set_axis(pd.to_datetime(times, utc=True)).reindex(theirs.index)
    assert 0 < theirs.isna().sum() < len(theirs) / 2
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=0.001, equal_nan=True)


@pytest.mark.parametrize(("pollutant", "hours"), [("o3", 8), ("pm10", 24), ("pm25", 24)])
def test_running_means_equal_defras(aberdeen, pollutant, hours):
    ours = running_means(read(aberdeen[""], average="1h"), pollutant, hours)
    assert_as_defras(ours["time"], ours[pollutant], aberdeen[f"_{hours}hour_mean"], pollutant)


@pytest.mark.parametrize(
    ("pollutant", "table"),
    [("o3", "_daily_max_8hour"), ("pm10", "_daily_mean"), ("pm25", "_daily_mean")],
)
def test_daily_means_equal_defras(aberdeen, pollutant, table):
    days = aqi(aberdeen[""])
    assert_as_defras(days["date"], days[f"{pollutant}_concentration"], aberdeen[table], pollutant)


def test_a_day_that_defra_published(real_data):
    published = pd.read_csv(real_data / "daqi/defra_daqi_2020-01-01.csv").set_index("code")
    (day,) = document("aqi", real_data / "daqi/aberdeen_no2_2020-01-01.csv")["days"]
    theirs = published.loc[day["station"]]
    assert (day["date"], day["index"], day["o3"]) == (theirs["Date"], theirs["poll_index"], None)
    assert day["no2_concentration"] == pytest.approx(theirs["concentration"], abs=0.001)


def test_the_command_writes_names_as_text_and_spares_its_source(tmp_path):
    source, out = tmp_path / "in.parquet", tmp_path / "out.csv"
    series(name="=1+1;x", no2=[70.0] * 24).to_parquet(source)
    output("aqi", source, "--index", "daqi", "-o", out)
    header, row = out.read_text().splitlines()
    assert header.startswith("date,station,index,band,no2,o3,so2,pm25,pm10,worst,lacking,")
    assert row.startswith('2024-03-01,"\'=1+1;x",2,Low,2,,,,,no2,o3 so2 pm25 pm10,')
    assert "is the source itself" in error_line("aqi", source, "-o", source)


@pytest.mark.parametrize(
    ("frame", "arguments", "message"),
    [
        (series(no2=[1]), {"index": "caqi"}, "choose from daqi, epa, eaqi"),
        (series(no2=[1]), {"stations": "B"}, "no station 'B'"),
        (series(no2=[1]), {"start": "2030-01-01"}, "no valid mean"),
        (series(no2=[1]), {"start": "soon"}, "not a time"),
        (series(o3=[np.nan]), {}, "no valid mean"),
        (series(temp=[1]), {}, "has none of no2, o3"),
    ],
)
def test_bad_input_is_named(frame, arguments, message):
    with pytest.raises(UserError, match=message):
        aqi(frame, **arguments)
