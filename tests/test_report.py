"""The command, and the file that it writes."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from browsing import DESKTOP, PHONE, chromium, chromium_program, visiting
from conftest import need
from reporting import LONDON, command, drive, gathered, hourly, rows_of
from stores import deliver

from p2pgrid.analysis import frames
from p2pgrid.analysis.report import page, summary
from p2pgrid.model.errors import UserError
from p2pgrid.warehouse.writer import Warehouse

NAME = '=<img src=x onerror="alert(1)">&'


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder, rng, hours = tmp_path_factory.mktemp("report"), np.random.default_rng(0), 9000
    weather = {"ws": rng.uniform(0, 8, hours), "wd": rng.uniform(0, 360, hours)}
    tables = [
        hourly("road", hours=hours, at=LONDON, no2=rng.gamma(5, 10, hours), **weather),
        hourly(NAME, hours=hours, at=(51.51, -0.12), no2=rng.gamma(5, 3, hours), so2=1.0),
        drive("bus", "2023-03-01 08:00", 5 * np.arange(900), no2=rng.gamma(5, 90, 900)),
    ]
    pd.concat(tables).to_parquet(source := folder / "air.parquet")
    outputs = "-o", folder / "report.html", "--csv", folder / "yearly.csv"
    result = command("report", source, *outputs, "--reference", "road", "--title", NAME, "--json")
    return json.loads(result.stdout), result.stderr


def test_the_json_and_the_csv_hold_the_table(made):
    document, notes = made
    assert (document["sites"], document["mobile"]) == ([NAME, "road"], ["bus"])
    assert f"indicative, for want of a publisher's ratification: {NAME}." in notes
    table = pd.read_csv(document["csv"])
    assert table["mean"].tolist() == [row["mean"] for row in document["years"]]
    assert set(table["unit"]) == {"ug/m3"}
    assert set(table["station"]) == {"'" + NAME, "road"}
    assert str(Path(document["out"]).parent) not in Path(document["out"]).read_text()


def test_the_page_stands_alone_fits_a_phone_and_prints(made):
    need(chromium_program(), "install Chromium")
    document, _ = made
    address = Path(document["out"]).as_uri()
    with chromium() as browser, visiting(browser, address) as tab:
        tab.wait_for_load_state()
        assert tab.inner_text("h1") == NAME
        assert tab.locator("img, script").count() == 0
        assert tab.locator("h2").count() == 10
        assert tab.locator(".polar").count() == 3
        summary = tab.inner_text("#summary")
        assert "UK objectives were exceeded for NO₂ at 1 site." in summary
        assert "On indicative data, no UK objective was shown to be exceeded." in summary
        assert "bus" not in tab.inner_text("#tables")
        assert tab.locator("#tables td.exceeded.uk").count() == 1
        with tab.expect_download() as download:
            tab.click("#tables .download")
        saved = Path(download.value.path()).read_text(encoding="utf-8-sig")
        assert saved == Path(document["csv"]).read_text(encoding="utf-8")
        # The last is A4 within its margins, where a table cannot be scrolled.
        for width, media in (
            (DESKTOP["viewport"]["width"], "screen"),
            (PHONE["viewport"]["width"], "screen"),
            (703, "print"),
        ):
            tab.set_viewport_size({"width": width, "height": 800})
            tab.emulate_media(media=media)
            assert tab.evaluate("document.documentElement.scrollWidth") <= width
        assert (tab.errors, tab.requested) == ([], [address])


@pytest.mark.parametrize(
    "table",
    [
        hourly(hours=1, no2=0.0),
        hourly(hours=200, pm25=9.0, pm25_flag="imputed"),
        hourly(hours=24 * 9, pm10=-3.0, period_s=86400.0)[::24],
        hourly(hours=200, nh3=1e20, ws=0.0, wd=0.0),
        drive("bike", "2023-01-01", 4 * np.arange(300), pm1=3.0),
    ],
    ids=["one hour", "all imputed", "daily", "calm", "only mobile"],
)
@pytest.mark.filterwarnings("error")
def test_a_thin_source_still_makes_a_page(table):
    text = page.render(gathered(table))
    assert "ndicative" in text
    assert not any(word in text for word in (">nan", '"nan', "nan%", "None"))


def test_the_summary_is_of_the_last_whole_year_and_not_of_a_stray_date():
    stray, run = hourly(start="1999-01-01", hours=1, no2=1.0), hourly(hours=16000, no2=1.0)
    assert summary.leading_year(gathered(run).years) == 2023
    assert summary.leading_year(gathered(stray, run[:100]).years) == 2023


def test_past_a_budget_sites_are_in_the_tables_but_not_drawn(monkeypatch):
    monkeypatch.setattr(page, "MOST_SERIES_DRAWN", 2)
    text = page.render(gathered(*(hourly(name, hours=3, no2=1.0) for name in "abc")))
    assert "only the first 2 of 3 sites" in text
    assert text.count('scope="rowgroup"') == 3


def test_one_year_alone_has_the_figures_that_it_has_among_others(tmp_path):
    ozone = np.random.default_rng(0).gamma(9, 9, 9000)
    ozone[90:100] = 400
    table = hourly(start="2022-12-28", hours=9000, o3=ozone)
    table.to_parquet(source := tmp_path / "air.parquet")
    result = command("report", source, "-o", tmp_path / "r.html", "--year", 2023, "--json")
    (alone,) = json.loads(result.stdout)["years"]
    assert alone.items() <= rows_of(gathered(table))["a", 2023, "o3"].items()


@pytest.mark.parametrize(
    ("url", "name"),
    [("postgresql://ann@db:5/air", "air"), ("postgresql://ann@db:5", "a PostgreSQL warehouse")],
)
def test_the_page_names_no_host_or_user(url, name):
    source = frames.opened(hourly(hours=1, no2=1.0))
    source.name = url
    assert f"Made from {name} on" in page.render(gathered(source))


def test_a_vehicle_with_no_fix_is_known_by_its_certificate(tmp_path):
    command("init", tmp_path)
    for name, role in (("park", "static"), ("bus", "mobile")):
        assert command("enrol", tmp_path, name, "--role", role).exit_code == 0
    warehouse = Warehouse(tmp_path / "warehouse.db")
    warehouse.identify()
    for name in ("bus", "park"):
        deliver(warehouse, 0, 60, name)
    warehouse.close()
    found = gathered(tmp_path / "warehouse.db")
    assert [[site.name for site in own] for own in (found.fixed, found.mobile)] == [
        ["park"],
        ["bus"],
    ]
    means = frames.read(tmp_path / "warehouse.db", average="1h")
    assert means.dropna(subset="mobile")["station"].tolist() == ["bus"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["-o", "air.csv"], "ends with .html"),
        (["--csv", "air.csv"], "is the source itself"),
        (["--csv", "nowhere/yearly.csv"], "there is no folder"),
        (["--reference", "b"], "has no station 'b'"),
        (["--clock", "London"], "--clock 'London' is no zone"),
        (["--year", "2020"], "no valid hourly or daily mean"),
        (["--year", "2023", "--from", "2023-02-01"], "either --year"),
        (["--pollutant", "o3"], "has no quantity 'o3'"),
        (["--wind", "air.csv"], "no hourly wind"),
        (["--mobile", "a"], "a may be mobile"),
    ],
)
def test_a_refusal_names_its_cause_and_spares_the_last_report(
    tmp_path, monkeypatch, options, cause
):
    monkeypatch.chdir(tmp_path)
    hourly(hours=3, no2=1.0).to_csv("air.csv", index=False)
    Path("report.html").write_text("last year's")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(UserError, match=cause):
        command("report", "air.csv", "-o", "report.html", *options)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
