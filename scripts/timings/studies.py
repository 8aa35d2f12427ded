"""The analysis commands, and the functions of `p2pgrid.analysis`.

The input is the Beijing sites' hourly means of six pollutants and the weather. Small is 6 sites for
a month (4,320 rows), usual is 6 for a year (52,560) and tenfold is 30 for two years (525,600).
Sites past the twelfth are copies, moved east and in time.

What takes one series has Bloomsbury's NO2 for a month, two years and twenty years, and
`calibrate` fits a synthetic sensor to it. `patterns GRID` has 30, 300 and 3,000 stored windows.
"""

import subprocess
import warnings

import numpy as np
import pandas as pd
from testbed import P2PGRID

from p2pgrid import analysis

# Sites and days of the network, days of the one series, and windows.
SHAPES = {
    "small": (6, 30, 30, 30),
    "usual": (6, 365, 730, 300),
    "tenfold": (30, 730, 7300, 3000),
}
BLOOMSBURY = "london_long/bloomsbury_1992_2025.parquet"


def measure(watch):
    warnings.simplefilter("ignore", analysis.FileNote)
    # Compiles the kernel and loads the libraries, so that no size pays for that.
    analysis.recurrence_plot(np.sin(np.arange(100)))
    for size in watch.sizes:
        sites, days, series_days, windows = SHAPES[size]
        (folder := watch.folder / size).mkdir()
        hourly, stations = network(watch.data, sites, days)
        series = pd.read_parquet(watch.data / BLOOMSBURY).tail(24 * series_days)
        series = series[["time", "station", "no2"]]
        network_commands(watch, size, folder, hourly, stations)
        series_commands(watch, size, folder, series)
        watch.command("patterns GRID", size, "patterns", grid(folder, hourly, windows))
        functions(watch, size, folder, hourly, stations, series["no2"].to_numpy())


def network(data, sites, days):
    real = pd.read_parquet(data / "beijing_prsa/hourly.parquet").drop(columns="wind_dir")
    listed = pd.read_csv(data / "beijing_prsa/stations.csv")
    times = pd.date_range("2015-01-01", periods=24 * days, freq="h", tz="UTC")
    tables, places = [], []
    for number in range(sites):
        copy, place = divmod(number, len(listed))
        site = listed.iloc[place]
        name, own = f"{site['station']}-{copy}", real[real["station"] == site["station"]]
        tables.append(own.iloc[24 * copy :].head(len(times)).assign(time=times, station=name))
        places.append({"station": name, "lat": site["lat"], "lon": site["lon"] + copy})
    return pd.concat(tables, ignore_index=True), pd.DataFrame(places)


def network_commands(watch, size, folder, hourly, stations):
    file, listed, warehouse = folder / "hourly.parquet", folder / "sites.csv", folder / "air.db"
    lacking, filled = folder / "lacking.parquet", folder / "filled.parquet"
    hourly.to_parquet(file)
    stations.to_csv(listed, index=False)
    with_gaps(hourly).to_parquet(lacking)
    prepare("import", file, listed, "--warehouse", warehouse)
    table, page = ("-o", folder / "out.csv"), ("-o", folder / "out.html")
    for label, *arguments in (
        ("aqi FILE", file, *table),
        ("aqi WAREHOUSE", warehouse, *table),
        ("impute", lacking, "--stations", listed, "-o", filled),
        ("aqi --imputed", filled, "--imputed", *table),
        ("impute --evaluate", file, "--stations", listed, "--evaluate", "--pollutant", "o3"),
        ("report FILE", file, "--stations", listed, *page),
        ("report WAREHOUSE", warehouse, *page),
        ("correlate", file, "--with", "wind_ms", "--pollutant", "no2,pm25", *table),
        ("patterns FILE", file, *table),
    ):
        watch.command(label, size, label.split()[0], *arguments)


def with_gaps(hourly):
    """Every fourth site lacks ozone, and the next lacks PM2.5."""
    turn = pd.factorize(hourly["station"])[0] % 4
    return hourly.assign(o3=hourly["o3"].mask(turn == 0), pm25=hourly["pm25"].mask(turn == 1))


def series_commands(watch, size, folder, series):
    file, noise = folder / "series.parquet", np.random.default_rng(0).normal(0, 3, len(series))
    series.assign(sensor=0.7 * series["no2"] + 5 + noise).to_parquet(file)
    for label, *arguments in (
        ("rqa",),
        ("rqa --by month", "--by", "month", "-o", folder / "out.csv"),
        ("calibrate", "--quantity", "no2", "--column", "sensor", "-o", folder / "fits.toml"),
    ):
        watch.command(label, size, label.split()[0], file, *arguments)


def grid(folder, hourly, windows):
    two = hourly[hourly["station"].isin(hourly["station"].unique()[:2])]
    two.groupby("station").head(windows).to_parquet(file := folder / "played.parquet")
    played = "--data", file, "--features", "no2,pm25", "--window", "1h"
    prepare("swarm", *played, "--dir", folder / "grid")
    return folder / "grid"


def prepare(*arguments):
    subprocess.run([*P2PGRID, *arguments], check=True, capture_output=True)


def functions(watch, size, folder, hourly, stations, series):
    wide = hourly.pivot(index="station", columns="time", values="no2")
    whole = wide.interpolate(axis=1, limit_direction="both")
    fixed = {"dim": 3, "delay": 1, "radius": 10.1}
    for name, arguments, options in (
        ("read", [folder / "hourly.parquet"], {}),
        ("running_means", [hourly, "o3", 8], {}),
        ("aqi", [hourly], {}),
        ("correlate", [hourly], {"with_": "wind_ms", "pollutants": "no2"}),
        ("patterns", [hourly], {}),
        ("impute", [with_gaps(hourly), stations], {}),
        ("evaluate_imputation", [hourly, stations, "median"], {"pollutants": "o3"}),
        ("sbd_matrix", [whole], {}),
        ("rqa", [series], fixed),
        ("recurrence_plot", [series], fixed),
        ("rqa_table", [hourly], {"pollutants": "no2", "by": "month", **fixed}),
    ):
        watch.call(f"{name}()", size, getattr(analysis, name), *arguments, **options)
