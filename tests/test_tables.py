"""Reading users' files."""

import io

import numpy as np
import pandas as pd
import pytest

from p2pgrid.files import export, sheet
from p2pgrid.files.tidy import read_positions, read_table
from p2pgrid.model.errors import UserError
from p2pgrid.model.times import iso

CLEAN = """\
time,station,no2,pm25,wind
2024-01-02T09:00:00Z,BL0,31.5,1250.5,NW
2024-01-16T00:00:00Z,"Hôtel, west",,-1.25,
"""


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
        "45475.375",
        "1719910800",
        "1719910800000",
    ],
)
def test_spellings_of_one_time(tmp_path, cell):
    table = read(tmp_path, f"time,station\n{cell},A\n")
    assert iso(int(table.rows.times_us[0])) == "2024-07-02T09:00:00Z"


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
    assert "1 no2 values" in told[0]


HEADER = "time,station,no2\n"


@pytest.mark.parametrize(
    ("columns", "cells", "exported", "told"),
    [
        ("No", ["1", "2", "3"], "No.", "counts the rows"),
        ("NO2 (ppb)", ["1"], "NO2 (ppb)", "not a pollutant in the grid's unit"),
        ("temp", ["-3.5", "ERR"], ",-3.5", "kept as text, because of 'ERR'"),
        ("no2;pm10", ["10,5;12.125"], "10.5,12125.0", "'.' in pm10 is read as marking thousands"),
        ("note", ['"a', 'b"'], '"a', "line 2: a quoted cell runs over several lines"),
        ("no2;pm10", ["1;2", "1"], "1.0,", "may have been cut off"),
    ],
)
def test_what_may_not_be_meant_is_told(tmp_path, columns, cells, exported, told):
    lines = [f"time;station;{columns}", *(f"2024-01-01;A;{cell}" for cell in cells)]
    notes = []
    assert exported in as_csv(read(tmp_path, "\n".join(lines), tell=notes.append))
    assert [told in note for note in notes] == [True]


def test_positions_keep_their_own_decimal_mark_and_short_years_are_past(tmp_path):
    table = read(tmp_path, "time;station;lat;no2;pm10\n13/01/75;A;51.522;10,125;0,5\n")
    assert as_csv(table).endswith("1975-01-13T00:00:00Z,A,51.522,10.125,0.5\n")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("", "no header with the columns time and station"),
        ("when,station\n1,A\n", "no header with the columns time and station"),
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
        ("date,site,no2\n2024-01-01,A,1\n", "the likeliest has date, site, no2"),
        (HEADER + "2024-01-01,,1\n", "line 2: the station is empty"),
        (HEADER + "09:00,A,1\n", "time '09:00' is not a time"),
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
        file.truncate(sheet.MAX_CSV_BYTES + 1)
    with pytest.raises(UserError, match="is over 512 MiB"):
        read_table(tmp_path / "big.csv")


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
    assert read_positions(tmp_path / "sites.csv") == {"A": (51.5, -0.1)}


def test_a_failed_export_leaves_the_old_file(tmp_path):
    def tables():
        yield read(tmp_path, CLEAN)
        raise UserError("the source broke")

    (tmp_path / "out.csv").write_text("old")
    with pytest.raises(UserError):
        export.write(tables(), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.csv", "out.csv"]
