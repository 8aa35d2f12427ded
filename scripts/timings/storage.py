"""Files, the warehouse and `gusto`. The warehouse is SQLite, and at the usual size also PostgreSQL.

| Input | Small | Usual | Tenfold |
|---|---|---|---|
| Beijing's hourly table: 12 stations, 9 quantities | a week | 4,380 hours, 52,560 rows | 5 years |
| A LAQN download of one site, 5,884 lines | as it is | copied for 10 sites | for 100 |
| A UK-AIR flat file of 2,086 hours | as it is | 5 files | 50 files |
| A synthetic logger's CSV at 1 Hz, with dates day first | an hour | 12 hours | 5 days |
| Three synthetic nodes at 1 Hz, with two pollutants | an hour | 12 hours | 5 days |
| Files of synthetic spectra, for seven absorbers | 10 | 200 | 2,000 |

Beijing's five years are its first again and again. `flag` and `recalibrate` cover one whole node.
"""

from contextlib import ExitStack

import numpy as np
import pandas as pd
import testbed
from gusto_figures import laboratory_setup
from msgspec.structs import replace
from warehouse_figures import fill

from p2pgrid.files import toml
from p2pgrid.gusto import unit

YEAR_HOURS = 8760
HOURS = {"small": 168, "usual": YEAR_HOURS // 2, "tenfold": 5 * YEAR_HOURS}
SITES = {"small": 1, "usual": 10, "tenfold": 100}
FILES = {"small": 1, "usual": 5, "tenfold": 50}
NODE_HOURS = {"small": 1, "usual": 12, "tenfold": 120}
SPECTRA = {"small": 10, "usual": 200, "tenfold": 2000}
MEANS = "SELECT station, avg(mean) FROM daily WHERE quantity = 'no2' GROUP BY station"


def measure(watch):
    for size in watch.sizes:
        (folder := watch.folder / size).mkdir()

        def run(label, *arguments, size=size):
            watch.command(label, size, *arguments)

        write_beijing(watch.data, folder, HOURS[size])
        tables(run, folder, folder / "tables.db")
        other_files(run, watch.data, folder, size)
        readings(run, folder / "nodes.db", NODE_HOURS[size])
        spectra(run, watch.data, folder, SPECTRA[size])
        if size == "usual" and testbed.postgres_programs():
            on_postgres(watch, folder)


def on_postgres(watch, folder):
    def run(label, *arguments):
        watch.command(f"{label} (PostgreSQL)", "usual", *arguments)

    with ExitStack() as stack:
        server = testbed.Postgres(stack)
        tables(run, folder, server.new_database())
        readings(run, server.new_database(), NODE_HOURS["usual"])


def write_beijing(data, folder, hours):
    whole = pd.read_parquet(data / "beijing_prsa/hourly.parquet")
    first = whole[whole["time"] < whole["time"].min() + pd.Timedelta(hours=min(hours, YEAR_HOURS))]
    table = pd.concat(
        first.assign(time=first["time"] + pd.Timedelta(hours=later))
        for later in range(0, hours, YEAR_HOURS)
    )
    table.to_parquet(folder / "beijing.parquet", index=False)
    table.to_csv(folder / "beijing.csv", index=False)


def tables(run, folder, warehouse):
    run("import Parquet", "import", folder / "beijing.parquet", "--warehouse", warehouse)
    run("import it again", "import", folder / "beijing.parquet", "--warehouse", warehouse)
    run("export to CSV", "export", warehouse, "-o", folder / "out.csv")
    run("export to Parquet", "export", warehouse, "-o", folder / "out.parquet")
    run("export --average 1d", "export", warehouse, "--average", "1d", "-o", folder / "out.csv")
    run("query daily means", "query", warehouse, MEANS)
    run("query every row", "query", warehouse, "SELECT * FROM readings", "-o", folder / "out.csv")


def other_files(run, data, folder, size):
    run("export to GeoJSON", "export", folder / "tables.db", "-o", folder / "out.geojson")
    run("import CSV", "import", folder / "beijing.csv", "--warehouse", folder / "csv.db")
    header, body = (data / "formats/laqn/LaqnData_hourly.csv").read_text().split("\n", 1)
    copies = (body.replace("SK6,", f"S{number},") for number in range(SITES[size]))
    (folder / "laqn.csv").write_text(f"{header}\n{''.join(copies)}")
    run("import LAQN download", "import", folder / "laqn.csv", "--warehouse", folder / "laqn.db")
    flat = (data / "formats/ukair_flat/CLL2_2024.csv").read_text()
    paths = [folder / f"flat{number}.csv" for number in range(FILES[size])]
    for path in paths:
        path.write_text(flat.replace("London Bloomsbury", path.stem))
    run("import UK-AIR files", "import", *paths, "--warehouse", folder / "flat.db")
    times = pd.date_range("2024-03-13", periods=3600 * NODE_HOURS[size], freq="s")
    values = np.random.default_rng(1).gamma(2, 8, (len(times), 2)).round(1)
    log = pd.DataFrame(values, times.rename("time"), ["no2", "pm25"])
    log.to_csv(folder / "log.csv", date_format="%d/%m/%Y %H:%M:%S")
    run("import logger's CSV", "import", folder / "log.csv", "--warehouse", folder / "log.db")


def readings(run, warehouse, hours):
    fill(warehouse, 3, hours)
    which = warehouse, "--station", "n0", "--from", "2024-03-01", "--reason", "A timing"
    run("flag", "flag", *which)
    run("recalibrate", "recalibrate", *which, "--quantity", "pm25", "--slope", 0.8)
    run("corrections", "corrections", warehouse)
    run("corrections --undo", "corrections", warehouse, "--undo", 1, "--reason", "A timing")
    run("prune", "prune", warehouse, "--before", "2025-01-01", "--yes")


def spectra(run, data, folder, count):
    setup = replace(laboratory_setup(data.absolute()), simulated=None)
    source, _ = unit.simulated(setup, folder)
    (folder / "scans").mkdir()
    names = ["lamp", "dark", *(f"scans/{number}" for number in range(count))]
    for name, scan in zip(
        names, [*source.references(), *(source.scan() for _ in range(count))], strict=True
    ):
        np.savetxt(folder / f"{name}.txt", np.c_[scan.wavelengths_nm, scan.counts], "%.3f", "\t")
    (folder / "unit.toml").write_text(toml.render(replace(setup, lamp="lamp.txt", dark="dark.txt")))
    run("gusto", "gusto", folder / "unit.toml", folder / "scans", "-o", folder / "gases.csv")
