"""Publishers' files: real downloads against their right answers, and small ones of other kinds."""

import numpy as np
import pytest
from test_tables import as_csv

from p2pgrid.files import reader, sheet
from p2pgrid.model.datasets import FileOptions, Station
from p2pgrid.model.errors import UserError
from p2pgrid.model.rows import PERIOD
from p2pgrid.model.times import iso
from p2pgrid.model.units import from_ppb

# File, first and last time, quantity, its mean and count, the period, and the rows of the result.
ANSWERS = """\
ukair_flat/CLL2_2015.csv|2015-01-01T00|2015-02-20T06|no2|62.3952|1202||1207
ukair_flat/CLL2_2024.csv|2024-01-01T00|2024-03-27T21|no2|26.8713|2048||2086
ukair_flat/MY1_2023_spreadsheet.csv|2023-01-01T00|2023-01-18T18|no2|43.8898|423||427
ukair_flat/CLL2_2008_pandas.csv|2008-01-01T00|2008-03-26T13|no2|62.2260|2022||2054
ukair_selector/dundee_hourly.csv|2024-01-01T00|2024-12-31T23|no2|6.7563|8737||8784
ukair_selector/london_8_sites_daily.csv|2014-01-01T00|2022-07-23T00|no2|72.1416|3037|86400|3126
ukair_selector/titles_removed_hourly.csv|2020-01-01T00|2020-03-08T10|no2|28.6603|1589||1619
laqn/LaqnData_hourly.csv|2019-01-01T00|2019-09-03T03|nox|44.5017|5831||5884
laqn/LaqnData_species_daily.csv|2020-01-01T00|2020-01-31T00|pm10|16.0833|24|86400|31
laqn/LaqnData_no2_daily.csv|2006-01-01T00|2019-10-31T00|no2|48.9750|6552|86400|6873
openair/MY1_2018.csv|2018-01-01T00|2018-08-21T23|no2|87.1069|5520||5592
openair/ABD_2015_epoch.csv|2015-01-01T00|2015-04-25T07|no2|27.5991|2712||2744
openair/ABD_2015.RData|2015-01-01T00|2015-12-31T23|no2|22.6527|8631||8760
openair/MAHG_2016.RData|2016-02-01T00|2016-12-31T23|no2|23.2363|7454||8040
openaq/openaq_location_8876*|2025-01-01T01|2025-02-11T18|pm25|62.4550|1000||1000
openaq/openaq_legacy_cardiff.csv|2017-12-21T05|2018-01-01T00|no2|16.8008|256||258
sensor_community/*_10461.csv|2021-04-09T00:00:10|2021-04-09T23:58:27|pm25|4.3010|573||573
sensor_community/*_3659.csv|2022-07-01T00:01:11|2022-07-01T23:57:53|pm25|4.7301|509||509
sensor_community/*_1954.csv|2021-04-09T00:00:35|2021-04-09T23:58:30|temp|7.4663|554||554
purpleair/sd_outdoor*|2023-08-26T00:00:04|2023-08-26T23:58:15|pm25|49.4894|733||733
purpleair/sd_indoor*|2023-08-25T17:50:35|2023-08-25T23:58:17|pm25|11.3922|188||188
purpleair/159965*|2023-06-17T03:40|2023-07-25T23:50|pm25|26.7219|5600||5600
purpleair/legacy*|2020-04-08T00:00:26|2020-04-13T03:04:27|pm25|22.6349|3692||3692
airgradient/151726.csv|2025-02-18T00|2025-07-28T00|pm25|11.6386|158|86400|158
eea/BETR740_pm10_timeseries.csv|2013-01-01T20|2013-12-31T14|pm10|27.4736|1162||1162
eea/BETR801_airbase_hourly.tsv|1990-01-01T00|1993-06-24T23|no2|50.3791|24964||30504
us_epa/aqs_api_pm25.csv|2019-08-01T05|2019-10-01T04|pm25|8.4871|739||833
us_epa/airnowtech.csv|2019-08-01T05|2019-08-31T23|no2|2.5929|705||735
uci/AirQualityUCI_semicolon.csv|2004-03-10T18|2004-08-06T19|co|2.0117|2844||3578
uci/AirQualityUCI_spreadsheet.csv|2004-03-10T18|2004-08-07T10|co|2.0079|2859||3593
xlsx/AirQualityUCI.xlsx|2004-03-10T18|2005-04-04T14|co|2.1527|7674||9357
../london_long/mydata.rda|1998-01-01T00|2005-06-23T12|no2|49.1298|63095||65533
""".splitlines()


def read(path, **options):
    notes = []
    return *reader.read_whole(path, FileOptions(**options), notes.append), "\n".join(notes)


def written(tmp_path, text, name="in.csv"):
    (tmp_path / name).write_text(text)
    return tmp_path / name


@pytest.mark.parametrize("answer", ANSWERS, ids=lambda answer: answer.split("|")[0])
def test_a_real_download_gives_its_right_answer(real_data, answer):
    pattern, first, last, quantity, mean, count, period, length = answer.split("|")
    (path,) = (real_data / "formats").glob(pattern)
    (stations, rows), _, _ = read(path, as_quantity="no2" if "airbase" in pattern else None)
    if "8_sites" in pattern:
        rows = rows[stations == "London Marylebone Road"]
    values = rows.numbers(quantity)
    if "airnowtech" in pattern or "mydata" in pattern:
        values = values / from_ppb(quantity, 1.0)
    assert (len(rows), np.isfinite(values).sum()) == (int(length), int(count))
    assert np.nanmean(values) == pytest.approx(float(mean), abs=1e-4)
    for time_us, expected in ((rows.times_us.min(), first), (rows.times_us.max(), last)):
        assert iso(int(time_us)) == (expected + ":00:00")[:19] + "Z"
    assert set(rows.columns.get(PERIOD, [])) == ({float(period)} if period else set())


def test_every_real_download_has_an_answer(real_data):
    folder = real_data / "formats"
    answered = {path for answer in ANSWERS for path in folder.glob(answer.split("|")[0])}
    assert set(folder.glob("*/*")) <= answered


def test_airbase_needs_its_quantity_from_an_option_or_its_own_name(real_data, tmp_path):
    path = real_data / "formats/eea/BETR801_airbase_hourly.tsv"
    with pytest.raises(UserError, match=r"AirBase .* --as-quantity"):
        read(path)
    named = written(tmp_path, path.read_text(), "BETR8010000800100hour.1-1-1990.31-12-2012")
    assert as_csv(read(named)[0]) == as_csv(read(path, as_quantity="no2")[0])


@pytest.mark.parametrize("name", ["stations.csv", "site_parameters.csv.gz", "AURN_metadata.RData"])
def test_real_station_lists(real_data, name):
    dataset = reader.read(real_data / "aurn_meta" / name, FileOptions(), lambda _: None)
    assert (list(dataset.parts), len(dataset.stations)) == ([], 287)
    assert dataset.stations["ABD"] == Station(
        (57.15736, -2.094278), "Urban Background", "North East Scotland"
    )


@pytest.mark.parametrize(
    "name", ["us_epa/airnowtech.csv", "ukair_selector/london_8_sites_daily.csv"]
)
def test_small_parts_give_the_same_rows(real_data, monkeypatch, name):
    def rows_of(table):
        cells = zip(table.stations, table.rows.times_us, strict=True)
        return sorted(zip(cells, map(str, table.rows.numbers("no2")), strict=True))

    whole = read(path := real_data / "formats" / name)[0]
    monkeypatch.setattr(sheet, "PART_ROWS", 700)
    shares = []
    parts = list(reader.read(path, FileOptions(), lambda _: None, shares.append).parts)
    assert len(parts) > 3
    assert rows_of(type(whole).join(parts)) == rows_of(whole)
    assert shares == sorted(shares)
    assert shares[-1] == 1


SELECTOR = """\
All Data GMT hour ending
Site Name,,Leeds,,York,
Latitude,,53.8,,53.9,
Longitude,,-1.5,,-1.1,
Site Type,,Urban Traffic,,#N/A,
Date,Time,Ozone,Status,Ozone,Status
13/01/2024,23:00:00,1.5,V ugm-3,No data,
13/01/2024,24:00:00,2.5,S ugm-3,4,N ugm-3

End
"""


@pytest.mark.parametrize(
    "text",
    [
        SELECTOR,
        SELECTOR.replace(",", ";").replace(".", ","),
        SELECTOR.replace("13/01/2024", "1/13/24").replace(",", "\t"),
        SELECTOR.replace("24:00:00", "0:00").replace("23:00:00", "11:00 PM"),
        SELECTOR.replace("13/01/2024", "45304")
        .replace("24:00:00", "1")
        .replace("23:00:00", "0.958333333"),
        "My copy\n\n" + SELECTOR.replace("Ozone,Status", "OZONE,STATUS").replace("\n", ",,\r\n"),
    ],
)
def test_a_selector_export_however_it_is_saved(tmp_path, text):
    table, stations, _ = read(written(tmp_path, text))
    assert as_csv(table).splitlines() == [
        "time,station,o3,o3_status,o3_flag",
        "2024-01-13T22:00:00Z,Leeds,1.5,ratified,",
        "2024-01-13T23:00:00Z,Leeds,2.5,provisional,invalid",
        "2024-01-13T22:00:00Z,York,,,",
        "2024-01-13T23:00:00Z,York,4.0,provisional,",
    ]
    assert stations == {
        "Leeds": Station((53.8, -1.5), "Urban Traffic"),
        "York": Station((53.9, -1.1)),
    }


AQS = "State Code,County Code,Site Num,POC,Parameter Name,Units of Measure,Date Local"
OTHERS = {
    "EPA hourly, with two instruments": (
        f"{AQS},Date GMT,Time GMT,Sample Measurement\n"
        "1,73,23,3,PM2.5 - Local Conditions,Micrograms/cubic meter (LC),x,2024-01-01,06:00,9\n"
        "1,73,23,1,PM2.5 - Local Conditions,Micrograms/cubic meter (LC),x,2024-01-01,06:00,8\n"
        "1,73,23,1,Outdoor Temperature,Degrees Fahrenheit,x,2024-01-01,06:00,32\n",
        "pm25,pm25_2,temp\n2024-01-01T06:00:00Z,010730023,8.0,9.0,0.0",
    ),
    "EPA daily, once for each standard": (
        f"{AQS},Sample Duration,Arithmetic Mean\n"
        + "01,003,0010,1,PM10 Total 0-10um STP,Micrograms/cubic meter (25 C),2013-01-01,24 HOUR,7\n"
        * 2,
        "pm10,period_s\n2013-01-01T00:00:00Z,010030010,7.0,86400.0",
    ),
    "EPA daily download": (
        "Date,Site ID,POC,Daily Mean PM2.5 Concentration,Units,AQS Parameter Description\n"
        "01/22/2022,60010007,3,12.7,ug/m3 LC,PM2.5 - Local Conditions\n",
        "pm25,period_s\n2022-01-22T00:00:00Z,060010007,12.7,86400.0",
    ),
    "EEA by sampling point": (
        "Samplingpoint,Pollutant,Start,End,Value,Unit,AggType,Validity,Verification\n"
        "BE/SPO-1,8,2024-01-01 01:00:00,2024-01-01 02:00:00,20,ug.m-3,hour,-1,2\n",
        "no2,no2_flag,no2_status\n2024-01-01T00:00:00Z,BE/SPO-1,20.0,invalid,provisional",
    ),
    "OpenAQ archive, moving": (
        "location_id,sensors_id,location,datetime,lat,lon,parameter,units,value\n"
        "7,21,Van,2023-01-01T07:00:00+07:00,21.0,105.5,co,µg/m³,500\n"
        "7,21,Van,2023-01-01T07:01:00+07:00,21.5,105.5,co,µg/m³,250\n",
        "co,lat,lon\n2023-01-01T00:00:00Z,Van,0.5,21.0,105.5\n2023-01-01T00:01:00Z,Van,0.25,21.5,105.5",
    ),
    "PurpleAir API": (
        "time_stamp,sensor_index,temperature_a,pm1.0_atm_a,pm10.0_atm_a,pm10.0_atm_b\n"
        "1663888200,99,32,1,10,11\n",
        "temp,pm1,pm10,pm10_0_atm_b\n2022-09-22T23:10:00Z,99,0.0,1.0,10.0,11.0",
    ),
    "LAQN API": (
        "MeasurementDateGMT,Camden - Bloomsbury: Nitrogen Dioxide (ug/m3)\n2024-01-01 09:00,3\n",
        "no2\n2024-01-01T09:00:00Z,Camden - Bloomsbury,3.0",
    ),
    "a long table with a clash": (
        "time,station,pollutant,value\n2024-01-01T09:00Z,A,NO2,1\n2024-01-01T09:00Z,A,no2,2\n",
        "no2,no2_alt1\n2024-01-01T09:00:00Z,A,1.0,2.0",
    ),
    "weather": (
        "year,month,day,hour,Wind speed (km/h),Pressure (kPa),Rain\n2024,1,2,0,36,101,-99\n",
        "ws,pressure,Rain\n2024-01-02T00:00:00Z,in,10.0,1010.0,-99.0",
    ),
    "a row of units": (
        "time,CO,Temperature\n,ug/m3,degF\n2024-01-02T09:00Z,500,32\n",
        "co,temp\n2024-01-02T09:00:00Z,in,0.5,0.0",
    ),
    "UK-AIR with a column added": (
        "Date,time,Ozone,status,unit,Remarks\n13-01-2024,24:00,3,R,ugm-3,fog\n",
        "o3,o3_status,remarks\n2024-01-13T23:00:00Z,in,3.0,ratified,fog",
    ),
    "pandas with its times as the index": (
        ",no2\n2024-01-02 09:00:00,3\n",
        "no2\n2024-01-02T09:00:00Z,in,3.0",
    ),
    "UK-AIR with two instruments": (
        "Site Name,,Leeds\nDate,Time,Ozone,Status,Ozone,Status\n2024-01-13,01:00,1,,2,\n",
        "o3,o3_2\n2024-01-13T00:00:00Z,Leeds,1.0,2.0",
    ),
    "a logger": (
        "Year,Month,Day,Hour,Minute,Noise\n2024,1,2,9,5,60\n",
        "Noise\n2024-01-02T09:05:00Z,in,60.0",
    ),
    "a plain table with 24:00": (
        "Start date,Start time,Noise\n2024-01-02,24:00,60\n",
        "Noise\n2024-01-03T00:00:00Z,in,60.0",
    ),
    "traffic": (
        "count_point_id,count_date,hour,cars\n51,2024-01-02,0,300\n",
        "cars\n2024-01-02T00:00:00Z,51,300.0",
    ),
    "health, by month": (
        "Month,Area code,Admissions\n2024-01,E09,31\n2024-02,E09,28\n",
        "Admissions,period_s\n2024-01-01T00:00:00Z,E09,31.0,2678400.0\n"
        "2024-02-01T00:00:00Z,E09,28.0,2505600.0",
    ),
}


@pytest.mark.parametrize("kind", OTHERS)
def test_other_layouts(tmp_path, kind):
    text, expected = OTHERS[kind]
    assert as_csv(read(written(tmp_path, text))[0]) == f"time,station,{expected}\n"


@pytest.mark.parametrize(
    ("kind", "told"),
    [
        ("EPA hourly, with two instruments", "'3' as pm25_2"),
        ("EPA daily, once for each standard", "1 rows repeat"),
        ("a long table with a clash", "1 values differ"),
        ("a plain table with 24:00", "--stamps end"),
        ("health, by month", "means over a month"),
    ],
)
def test_what_is_merged_or_assumed_is_told(tmp_path, kind, told):
    assert told in read(written(tmp_path, OTHERS[kind][0]))[2]


LAQN = "Site,Species,ReadingDateTime,Value,Units\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (LAQN + "A,PM10,13/01/2024,1,ppb\n", "line 2: pm10 in 'ppb' cannot be turned into"),
        (LAQN + "A,BC,13/01/2024,1,ug/m3\nA,BC,14/01/2024,1,ng/m3\n", "line 3: bc is in both"),
        (LAQN + "A,NO,01/01/2024,1,\nA,NO,01/02/2024,1,\n", "could be day or month first"),
        (LAQN + "".join(f"A,NO,13/01/2024,{n},\n" for n in range(5)), "over 4 values of no"),
        ("station,lat,lon\nA,1,2\nA,1,3\n", "gives A two positions"),
        ("station,lat,lon\nA,1,2\n", "is a station list"),
    ],
)
def test_what_cannot_be_settled_is_refused(tmp_path, text, cause):
    with pytest.raises(UserError, match=cause):
        read(written(tmp_path, text))


@pytest.mark.parametrize(
    "text",
    [
        "Date,Start Time,End Time,NO2\n13/07/2024,08:00,09:00,1\n13/07/2024,09:00,10:00,2\n",
        "Start Date,Start Time,End Date,End Time,NO2\n"
        "13/07/2024,08:00,14/07/2024,08:00,1\n13/07/2024,09:00,14/07/2024,09:00,2\n",
        "Date,End Time,NO2\n13/07/2024,09:00,1\n13/07/2024,10:00,2\n",
        "End Date,End Time,NO2,Status/units\n13/07/2024,09:00,1,R ugm-3\n13/07/2024,10:00,2,\n",
    ],
)
def test_columns_of_start_and_end_times(tmp_path, text):
    rows = read(written(tmp_path, text))[0].rows
    assert [iso(int(t)) for t in rows.times_us] == ["2024-07-13T08:00:00Z", "2024-07-13T09:00:00Z"]
    assert rows.columns["no2"].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("text", "name", "values"),
    [
        ("date,pollutant,value\n2024-01-13 01:00,NO2 (ppb),10\n", "no2", [19.125]),
        ("date,pollutant,value,Unit of measure\n2024-01-13 01:00,NO2,10,ppb\n", "no2", [19.125]),
        (LAQN + "A,WDIR,13/01/2024 01:00,200,oN\n", "wd", [200]),
        ("date,site,no2\n2024-01-13,A,1\n2024-01-13,B,2\n", "period_s", [86_400] * 2),
        ("Month,cases\nMarch 2024,1\nApr-2024,2\n", "period_s", [31 * 86_400, 30 * 86_400]),
    ],
)
def test_units_and_periods_said_in_other_ways(tmp_path, text, name, values):
    found = read(written(tmp_path, text))[0].rows.columns[name]
    assert found.tolist() == pytest.approx(values, rel=1e-3)


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("All times GMT+1\ndate,no2\n2024-07-13 09:00,1\n", "unless --timezone"),
        ("Values in ppb\ndate,pollutant,value\n2024-01-13 01:00,NO2,1\n", "it mentions ppb"),
        ("date,mast,no2\n2024-01-13 01:00,A,1\n2024-01-13 01:00,B,9\n", "line 3: a station and"),
    ],
)
def test_signs_of_a_misreading_are_told(tmp_path, text, told):
    assert told in read(written(tmp_path, text))[2]


def test_end_times_move_back_by_their_own_step(tmp_path):
    text = "Date,End Time,NO2\n13/07/2024,09:00,1\n13/07/2024,12:00,2\n"
    assert iso(int(read(written(tmp_path, text))[0].rows.times_us[0])) == "2024-07-13T06:00:00Z"


def test_readings_under_an_unknown_time_heading_are_not_a_station_list(tmp_path):
    text = "Taken,Site,Lat,Lon,NO2\n2024-01-13 00:00,A,51,0,3\n2024-01-13 01:00,A,51,0,4\n"
    with pytest.raises(UserError, match="'NO2' and several rows for a station, but no time"):
        read(written(tmp_path, text))


def test_the_epa_site_list_says_what_it_leaves_out(tmp_path):
    text = "State Code,County Code,Site Number,Latitude,Longitude,Location Setting,Owner\n"
    told = []
    found = reader.read_stations(
        written(tmp_path, text + "1,3,10,30.5,-87.9,RURAL,X\n"), told.append
    )
    assert found["010030010"].site_type == "RURAL"
    assert told[0].endswith("left out Owner")


def test_a_titled_station_is_offered_the_code_in_its_file_name(tmp_path):
    text = ",,Leeds Centre\nDate,time,Ozone,status,unit\n13-01-2024,01:00,1,R,ugm-3\n"
    assert "say --as-station LEED\n" in read(written(tmp_path, text, "LEED_2024.csv"))[2]


def test_a_header_too_far_down_is_refused_with_the_limit(tmp_path):
    with pytest.raises(UserError, match="in its first 50 lines"):
        read(written(tmp_path, "title\n" * 50 + "time,station\n2024-01-13,A\n"))
