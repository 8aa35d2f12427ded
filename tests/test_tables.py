"""Reading users' files."""

import bz2
import gzip
import io
import lzma
import zipfile

import numpy as np
import pandas as pd
import pytest

from p2pgrid import analysis
from p2pgrid.files import containers, export, sheet
from p2pgrid.files.reader import read_stations, read_whole
from p2pgrid.model.datasets import FileOptions, Station
from p2pgrid.model.errors import UserError
from p2pgrid.model.times import iso

CLEAN = """\
time,station,no2,pm25,wind
2024-01-02T09:00:00Z,BL0,31.5,1250.5,NW
2024-01-16T00:00:00Z,"Hôtel, west",,-1.25,
"""


def read_table(path, tell=lambda _: None, **options):
    return read_whole(path, FileOptions(**options), tell)[0]


def read(tmp_path, content, **options):
    path = tmp_path / "in.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(path, **options)


def as_csv(table):
    export.write_csv(iter([table]), text := io.StringIO())
    return text.getvalue()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "Air quality, January\n\n" + CLEAN.replace("NW\n", "NW\n\n,,,,\n") + "\n\n",
        'The 5" report\n' + CLEAN,
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("wind\n", "wind\n,,-,-,\n"),
        CLEAN.replace("wind\n", "wind\n,,,,compass\n"),
        CLEAN.replace("wind\n", "wind\nISO 8601,code,(µg/m³),ug m-3,deg\n"),
        CLEAN.replace("NW\n", "NW\n,,,,checked\n") + "Source: the council\n",
        '"A title\nof two lines"\n'
        + CLEAN.replace("NW\n", "NW,\n\ufefftime,station,no2,pm25,wind\n"),
        CLEAN.replace("time,", "Time (GMT),").replace("no2,pm25", "NO2 (ug m-3),pm25_ugm3"),
        CLEAN.replace("NW\n", "NW\ntime,station,no2,pm25,wind\n"),
        "sep=;\nTime;STATION;NO₂ (µg/m³);PM2.5;wind\n02.01.2024 09:00;BL0;31,5;1.250,5;NW\n"
        "16.01.2024 00:00;Hôtel, west;NA;-1,25;\n",
        'Date\tTime\tStation\tNO2\tpm2_5\twind\n02/01/2024\t09:00\t BL0 \t31.5\t"1,250.5"\tNW\n'
        "15/01/2024\t24:00\tHôtel, west\t-999\t-1.25\n",
        "date|station|no2|pm25|wind\n1/2/24 9:00 AM|BL0|31.5|1 250.5|NW\n"
        "1/16/24 12:00 AM|Hôtel, west|n/a|-1.25|\n",
    ],
)
def test_a_file_as_users_save_it_reads_as_the_clean_one(tmp_path, text):
    assert as_csv(read(tmp_path, text)) == CLEAN


@pytest.mark.parametrize(
    "cell",
    [
        "2024-07-02 09:00",
        "2024-07-02T10:00:00+01:00",
        "2024/07/02 09:00:00",
        "2 July 2024 10:00 BST",
        "02-Jul-24 09:00",
        "Jul 2 2024 10:00 GMT+1",
        "2024-07-02 11:00:00 CEST",
        "2024-07-02 11:00 UTC +02:00",
        "2 Jul 2024 04:00 GMT -0500",
        "2 Jul 2024 17:00 +0800 (PST)",
        "Tue Jul 02 2024 10:00:00 GMT+0100 (British Summer Time)",
        "45475.375",
        "1719910800",
        "1719910800000",
    ],
)
def test_spellings_of_one_time(tmp_path, cell):
    table = read(tmp_path, f"time,station\n{cell},A\n")
    assert iso(int(table.rows.times_us[0])) == "2024-07-02T09:00:00Z"


@pytest.mark.parametrize(
    "spelling",
    [
        "%d/%m/%Y %H:%M:%S.%f",
        "%m/%d/%Y %I:%M:%S.%f %p",
        "%Y/%m/%dT%H:%M:%S.%fz",
        "%b %d %H:%M:%S.%f CET %Y",
    ],
)
def test_each_time_of_day_is_kept_though_its_date_is_read_once(tmp_path, spelling):
    times = pd.date_range("2024-03-13", periods=200, freq="1234567891us", unit="us")
    ahead = pd.Timedelta(hours=int("CET" in spelling))
    text = "".join(f"{time + ahead:{spelling}},A\n" for time in times)
    assert read(tmp_path, f"time,station\n{text}").rows.times_us.tolist() == times.asi8.tolist()


def test_a_byte_order_mark_below_a_title_is_no_part_of_a_heading(tmp_path):
    table = read(tmp_path, "A title\n\ufeffflow,time\n1,2024-01-01\n")
    assert list(table.rows.columns)[-1] == "flow"


def test_an_option_settles_the_order_of_day_and_month(tmp_path):
    text = "time,station\n01/02/2024,A\n"
    with pytest.raises(UserError, match=r"line 2: time '01/02/2024' .* --date-order day"):
        read(tmp_path, text)
    assert "2024-02-01" in as_csv(read(tmp_path, text, date_order="day"))
    assert "2024-01-02" in as_csv(read(tmp_path, text, date_order="month"))


def test_missing_value_codes_are_reported(tmp_path):
    told = []
    table = read(tmp_path, "time,station,no2,depth\n2024-01-01,A,-999,-999\n", tell=told.append)
    assert as_csv(table).endswith(",A,,-999.0\n")
    assert any("1 no2 values" in note for note in told)


HEADER = "time,station,no2\n"


@pytest.mark.parametrize(
    ("columns", "cells", "exported", "told"),
    [
        ("No", ["1", "2", "3"], "No.", "counts the rows"),
        ("NO2 (mV)", ["1"], "NO2 (mV)", "not a pollutant in a known unit"),
        ("NO2 (ppb)", ["1"], ",1.9125", "converted no2 from ppb to µg/m³"),
        ("no2;NO2 (ppb)", ["1;2"], "no2,NO2 (ppb)", "'NO2 (ppb)' is just stored"),
        ("no2;unit", ["1;ppb"], "1.0,ppb", "it mentions ppb"),
        ("PM1.0;rh", ["1;0.5"] * 3, "station,pm1,rh", "may be a fraction"),
        ("temp", ["-3.5", "ERR"], ",-3.5", "kept as text, because of 'ERR'"),
        ("no2;pm10", ["10,5;12.125"], "10.5,12125.0", "'.' in pm10 is read as marking thousands"),
        ("note", ['"a', 'b"'], '"a', "line 2: a quoted cell runs over several lines"),
        ("no2;pm10", ["1;2", "1"], "1.0,", "may have been cut off"),
    ],
)
def test_what_may_not_be_meant_is_told(tmp_path, columns, cells, exported, told):
    lines = [
        f"time;station;{columns}",
        *(f"2024-01-01T0{n}:00Z;A;{cell}" for n, cell in enumerate(cells)),
    ]
    notes = []
    assert exported in as_csv(read(tmp_path, "\n".join(lines), tell=notes.append))
    assert told in notes[0]
    assert len(notes) == 1 + ("converted" not in told)


def test_a_row_of_units_converts_values_and_renames_nothing_else(tmp_path):
    wide = "time,station,no2,o3,flow\n,,ppb,mV,l/min\n2024-01-01T01:00Z,A,10,2,3\n"
    long = "time,station,pollutant,value\n,,,ppb\n2024-01-01T01:00Z,A,NO2,10\n"
    assert list(read(tmp_path, wide).rows.columns) == ["no2", "o3 (mV)", "flow"]
    for text in (wide, long):
        assert read(tmp_path, text).rows.columns["no2"] == pytest.approx(19.125, rel=1e-3)
    (tmp_path / "in.csv").write_text("station,lat,lon\n,deg,deg\nA,51,0\n")
    assert read_stations(tmp_path / "in.csv", print) == {"A": Station((51, 0))}


def test_positions_keep_their_own_decimal_mark_and_short_years_are_past(tmp_path):
    table = read(tmp_path, "time;station;lat;no2;pm10\n13/01/75;A;51.522;10,125;0,5\n")
    assert as_csv(table).endswith("1975-01-13T00:00:00Z,A,51.522,10.125,0.5\n")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("", "no header with a time column"),
        ("when,station\n1,A\n", "no header with a time column"),
        (HEADER, "has a header but no rows"),
        ("time,station,NO2,no2\n2024-01-01,A,1,2\n", "two columns for no2"),
        (HEADER + "2024-01-01,A,1\n\n2024-01-02,A,high\n", "line 4: no2 'high' is not a number"),
        (HEADER + '2024-01-01,A,"1,234"\n', "decimal comma or a thousands comma"),
        (
            HEADER + '2024-01-01,A,1.5\n2024-01-01,A,"1,5"\n',
            "line 3: no2 '1,5' has another decimal",
        ),
        (HEADER + "2024-01-01,A,1,5\n", "line 2: more fields than the header"),
        (HEADER + "2024-01-01,A,1,5,6,7,8,9\n", "line 2: more fields than the header"),
        (HEADER + "24-01-13,A,1\n", "could be year first"),
        (HEADER + "2024-01-01T00:00:00.123456789,A,1\n", "finer than a microsecond"),
        ("date,hour,station\n2024-01-01,9,A\n", "has dates alone and a column 'hour'"),
        ("date,time,station\n2024-01-01,9:00,A\n2024-01-01,,A\n", "line 3: the time is empty"),
        ("when,site,no2\n2024-01-01,A,1\n", "the likeliest has when, site, no2"),
        (HEADER + "2024-01-01,A,1\n,,-1\n", "line 3: the station is empty"),
        (HEADER + "2024-01-01,,1\n", "line 2: the station is empty"),
        (HEADER + "09:00,A,1\n", "time '09:00' is not a time"),
        (
            HEADER + "29/02/2024 09:30,A,1\n30/02/2024 09:30,A,1\n",
            "line 3: time '30/02/2024 09:30'",
        ),
        (HEADER + "2024-02-30,A,1\n", "time '2024-02-30' is not a time"),
        (HEADER + "2024-01-01 09:00 XYZ,A,1\n", "is not a time"),
        (HEADER + "13/01/2024,A,1\n01/13/2024,A,1\n", "line 3: time '01/13/2024' is not a time"),
        (HEADER + "0024-01-01,A,1\n", "not between the years 1700 and 2200"),
        (HEADER + f"2024-01-01,{'A' * 1001},1\n", "over 1000 characters"),
        ("time,station,lat\n2024-01-01,A,530000\n", "line 2: lat must be in degrees"),
        ("time,station," + ",".join(map(str, range(300))), "302 columns, and the limit is 200"),
        (CLEAN.encode("utf-16"), "save it as CSV UTF-8"),
        (b"PK\3\4", "is a workbook"),
        (b"PAR1 and then nothing", "cannot be read as a table"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_file_that_cannot_be_read_names_the_cause(tmp_path, content, expected):
    with pytest.raises(UserError) as error:
        read(tmp_path, content)
    assert expected in str(error.value)
    assert "in.csv" in str(error.value)


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(containers.MAX_BYTES + 1)
    with pytest.raises(UserError, match="holds over 4,096 MiB"):
        read_table(tmp_path / "big.csv")


def zipped(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return content.getvalue()


@pytest.mark.parametrize(
    "pack", [gzip.compress, bz2.compress, lzma.compress, lambda text: zipped({"a.csv": text})]
)
def test_compressed_files_are_read_within_limits(tmp_path, pack):
    packed = pack(CLEAN.encode())
    assert as_csv(read(tmp_path, packed)) == CLEAN
    for content, cause in (
        (pack(packed), "compressed twice"),
        (packed[:-30], "cannot be opened"),
        (pack(b"0" * (17 << 20)), "expands to over 200 times"),
    ):
        with pytest.raises(UserError, match=cause):
            read(tmp_path, content)


def test_a_workbook_with_one_far_cell_is_refused_unloaded(tmp_path):
    cells = '<c r="A1"><v>1</v></c><c r="XFD1048576"><v>1</v></c>'
    with pytest.raises(UserError, match="spans over 10,000,000 cells"):
        read(tmp_path, zipped({"[Content_Types].xml": "", "xl/worksheets/sheet1.xml": cells}))


def test_nested_parquet_is_refused(tmp_path):
    pd.DataFrame({"time": ["2024-01-01"], "no2": [[1, 2]]}).to_parquet(tmp_path / "in.parquet")
    with pytest.raises(UserError, match="'no2' is nested"):
        read_table(tmp_path / "in.parquet")


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_what_export_writes_reads_back_the_same_with_one_summary(tmp_path, name):
    text = (
        "time,station,lat,lon,no2,no2_status,no2_flag,temperature,site,unit,period_s\n"
        "2024-01-02T09:00:00.250000Z,007,51.5,-0.1,0.30000000000000004,ratified,invalid,3.0,'=1,F,\n"
        + "2024-01-02T09:00:00Z,End,,,,,,,,,86400.0\n"
        * 2
    )
    export.write(iter([read(tmp_path, text)]), tmp_path / name, name.split(".")[1], {})
    notes = []
    assert as_csv(read_table(tmp_path / name, notes.append)) == text
    assert ["tidy table, 3 rows, 2 stations" in note for note in notes] == [True]


def test_cells_that_look_like_numbers_keep_their_spelling(tmp_path):
    text = "time;station;no2;pm10;code;is_on\n2024-01-01T09:00Z;007;1.250;0,5;01;true\n"
    assert as_csv(read(tmp_path, text)).endswith("Z,007,1250.0,0.5,01,true\n")


def test_a_choice_holds_for_all_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(sheet, "PART_ROWS", 2)
    rows = ["01/02/2024 09:00;A;1,250;1"] * 3 + ["01/13/2024 10:00;A;0,5;dry"]
    lines = as_csv(read(tmp_path, "\n".join(["time;station;no2;note", *rows]))).splitlines()
    assert lines[1:] == ["2024-01-02T09:00:00Z,A,1.25,1"] * 3 + ["2024-01-13T10:00:00Z,A,0.5,dry"]


def test_clock_changes_are_followed_or_refused(tmp_path):
    def local(*times):
        text = HEADER + "".join(f"2024-{time},A,1\n" for time in times)
        return [
            iso(int(t))[11:16] for t in read(tmp_path, text, timezone="Europe/London").rows.times_us
        ]

    autumn = [f"10-27 0{time}" for time in ("0:30", "1:00", "1:30", "1:00", "1:30", "2:00")]
    assert local(*autumn) == ["23:30", "00:00", "00:30", "01:00", "01:30", "02:00"]
    with pytest.raises(UserError, match="line 3: clocks in Europe/London show this time twice"):
        local(*autumn[:2])
    with pytest.raises(UserError, match="line 2: clocks in Europe/London skip this time"):
        local("03-31 01:30")


def test_options_apply_or_say_that_they_do_not(tmp_path):
    text = "time,value\n2024-01-01 01:00,1\n2024-01-01 01:15,2\n"
    table = read(tmp_path, text, timezone="+01:00", stamps="end", as_station="A", as_quantity="NO2")
    assert as_csv(table) == HEADER + "2023-12-31T23:45:00Z,A,1.0\n2024-01-01T00:00:00Z,A,2.0\n"
    notes = []
    assert (
        as_csv(read(tmp_path, CLEAN, tell=notes.append, timezone="Asia/Tokyo", date_order="day"))
        == CLEAN
    )
    assert sum("does not apply" in note for note in notes) == 2
    for option, cause in (
        ({"as_station": "A"}, "has several stations"),
        ({"as_quantity": "o3"}, "names its quantities"),
        ({"timezone": "Mars"}, "is no zone"),
        ({"stamps": "end"}, "too few times"),
    ):
        with pytest.raises(UserError, match=cause):
            read(tmp_path, CLEAN, **option)


def test_parquet_as_pandas_writes_it(tmp_path):
    frame = pd.DataFrame(
        {
            "time": pd.to_datetime(["2024-07-02 10:00", "2024-07-02 11:00"]).tz_localize(
                "Europe/London"
            ),
            "station": pd.Categorical([7, 8]),
            "no2": pd.array([3, None], "Int64"),
            "pm10": np.array([1.5, np.nan], np.float32),
            "code": ["1", None],
            "serial": [2**60 + 1, 5],
        }
    )
    frame.set_index("time").to_parquet(tmp_path / "in.parquet")
    assert as_csv(read_table(tmp_path / "in.parquet")) == (
        "time,station,no2,pm10,code,serial\n"
        "2024-07-02T09:00:00Z,7,3.0,1.5,1,1152921504606846977\n"
        "2024-07-02T10:00:00Z,8,,,,5\n"
    )


def test_a_list_of_stations(tmp_path):
    (tmp_path / "sites.csv").write_text("Sites\nStation;Latitude;Longitude\nA;51,5;-0,1\nB;;\n")
    assert read_stations(tmp_path / "sites.csv", lambda _: None) == {"A": Station((51.5, -0.1))}


def test_a_failed_export_leaves_the_old_file(tmp_path):
    def tables():
        yield read(tmp_path, CLEAN)
        raise UserError("the source broke")

    (tmp_path / "out.csv").write_text("old")
    with pytest.raises(UserError):
        export.write(tables(), tmp_path / "out.csv", "csv", {})
    assert (tmp_path / "out.csv").read_text() == "old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.csv", "out.csv"]


@pytest.mark.filterwarnings("ignore::p2pgrid.analysis.FileNote")
def test_hours_written_as_ten_digits_are_not_taken_for_unix_seconds(tmp_path):
    (tmp_path / "old.csv").write_text("time,station,no2\n1999071309,a,1\n")
    assert str(analysis.read(tmp_path / "old.csv")["time"][0]) == "1999-07-13 09:00:00+00:00"
