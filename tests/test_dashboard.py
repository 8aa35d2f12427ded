"""The dashboard's documents, its guards and its static copy. All readings here are synthetic."""

import json
import os
import re
import signal
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

import numpy as np
import pytest
from browsing import dashboard
from inline import be_impatient
from msgspec.structs import replace
from processes import document, enrol, error_line, output, started
from simnet import grid_settings
from stores import at, consignment, deliver, minutes
from test_deployments import deployed
from testbed import ask, eventually

from p2pgrid.agent import enrolment
from p2pgrid.fleet import replacement
from p2pgrid.model.errors import UserError
from p2pgrid.model.nodes import Address, Position
from p2pgrid.model.rows import Rows
from p2pgrid.protocol.episodes import Episode
from p2pgrid.protocol.results import Basis, Result
from p2pgrid.protocol.spells import Course, Spell
from p2pgrid.warehouse.writer import Warehouse
from p2pgrid.web import air, pages, public, server, subject, traces
from p2pgrid.web.fleet import Fleet
from p2pgrid.web.subject import Subject

HOME = Position(51.501234, -0.101234)
TOKEN = "a-token-of-some-length"


def span(first, end):
    return int(at(first)), int(at(end))


def get(url, path="", **headers):
    with closing(HTTPConnection(urlsplit(url).netloc, timeout=60)) as connection:
        connection.request(headers.pop("method", "GET"), f"/{path}", headers=headers)
        response = connection.getresponse()
        return response.status, response.headers, response.read().decode()


def embedded(path):
    return json.loads(re.search(r'application/json">(.*?)</script>', path.read_text())[1])


def test_the_map_has_valid_hours_and_indices_from_trailing_means(where, warehouse):
    deliver(warehouse, 0, 25 * 60 + 20, no2=150, pm25=np.where(np.arange(1520) < 1440, 40, 400))
    deliver(warehouse, 23 * 60, 23 * 60 + 50, name="b", no2=20)
    found = air.document(Subject(where, None), None)
    a, b = found["stations"]
    assert found["covered"] == ["2024-03-04T01:00:00Z", "2024-03-05T01:30:00Z"]
    assert (a["newest"], b["newest"]) == ("2024-03-05T01:30:00Z", "2024-03-05T00:00:00Z")
    assert a["means"]["no2"][:-1] == [150] * 24
    assert np.isnan(a["means"]["no2"][-1])  # Twenty minutes are no hour.
    # NO2 alone until 18 hours make a day's PM2.5 of 40, which one hour of 400 then lifts to 55.
    assert a["indices"]["daqi"][:-1] == [3] * 16 + [4] * 7 + [7]
    assert a["indices"]["eaqi"][-3:-1] == [5, 6]
    assert list(b["means"]) == ["no2"]


def test_clouds_are_those_of_the_span_and_name_stations_not_nodes(where, warehouse):
    delivery = consignment("pi-7", 0, minutes(0, 180))
    sender = replace(delivery.sender, station="park")
    basis, centres, known = Basis.of(grid_settings()), [[0, 0], [1, 1]], [[True] * 2] * 2
    results = [
        Result(basis, int(at(first)), 0, True, centres, known, [9, 9], 1, [None] * 2, shares)
        for first, shares in ((0, {"pi-7": [9, 0]}), (60, {"pi-7": [1, 8]}), (90, {}), (120, {}))
    ]
    warehouse.store([delivery._replace(sender=sender), consignment("pi-7", results=results)])
    found = air.document(Subject(where, None), span(60, 120))
    assert [window["start"][11:16] for window in found["windows"]] == ["01:00", "01:30"]
    assert [(s["name"], s["clouds"]) for s in found["stations"]] == [("park", [1, None])]
    assert "pi-7" not in str(found)
    assert air.document(Subject(where, None), span(1440, 1500))["windows"] == []
    beside = deployed("co-location", 125, "pi-7@ref", 170, node="pi-7")
    warehouse.deploy([beside._replace(deployment=replace(beside.deployment, home="park"))])
    stations = air.document(Subject(where, None), span(60, 120))["stations"]
    assert {s["name"]: s["clouds"] for s in stations}["park"] == [1, None]


def test_a_series_sets_flagged_and_imputed_values_apart(where, warehouse):
    words = np.array([None, "damp-corrected", "stuck", "imputed"], object)
    rows = minutes(0, 4, no2=np.array([10, 20, 900, 30]), no2_lower90=25, no2_upper90=38)
    warehouse.store([consignment("a", 0, Rows(rows.times_us, rows.columns | {"no2_flag": words}))])
    found = traces.series(Subject(where, None), "a", "no2", span(0, 60))
    assert found["measured"]["mean"] == [10, 20]
    assert (found["flagged"]["mean"], found["flagged"]["flags"]) == ([900], ["stuck"])
    assert [found["imputed"][key] for key in ("low", "mean", "high")] == [[25], [30], [38]]


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (3, 2, 0, 1), (2, 3, 1, 0)])
def test_a_series_is_whole_wherever_the_clock_was_set(tmp_path, order):
    with closing(Warehouse(tmp_path / "w.db")) as warehouse:
        for turn, part in enumerate(order):
            warehouse.store([consignment("a", 120 * turn, minutes(120 * part, 120 * part + 120))])
    for first in range(0, 480, 60):
        found = traces.series(Subject(tmp_path / "w.db", None), "a", "no2", span(first, first + 60))
        assert found["measured"]["mean"] == list(range(first, first + 60))


def drive(warehouse):
    """A minute's fixes, 4 s apart, which hop between two cells."""
    lat = np.where(np.arange(15) % 2, 51.5, 51.51)
    columns = {"no2": np.arange(15.0), "lat": lat, "lon": np.full(15, -0.1)}
    warehouse.store([consignment("bus", 0, Rows(at(0) + np.arange(15) * 4_000_000, columns))])


def test_a_track_has_only_fixes_that_were_sent(where, warehouse):
    drive(warehouse)
    warehouse.store([consignment("a", 0, minutes(0, 60, lat=1, lon=1))._replace(position=HOME)])
    (track,) = traces.tracks(Subject(where, None), span(0, 60))["tracks"]
    assert track["station"] == "bus"
    assert track["values"]["no2"] == [1, 3.5, 6, 8.5, 11, 13.5]
    assert {lat for lat, _ in track["positions"]} == {51.5, 51.51}


@pytest.fixture
def stored(grid):
    """A grid that is not running, whose node `home` gave its exact position and then `snap_m`."""
    enrolment.enrol(grid, "hub", "gateway")
    for name, role, position in (("home", "static", HOME), ("bus", "mobile", None)):
        config = enrolment.enrol(grid, name, role, position=position).folder / "node.toml"
        config.write_text(re.sub(r"(?m)^snap_m = .*", "snap_m = 500", config.read_text()))
    with closing(Warehouse(grid / "warehouse.db")) as warehouse:
        warehouse.store([consignment("home", 0, minutes(0, 120))._replace(position=HOME)])
        drive(warehouse)
    return grid


def test_a_copy_has_no_finer_positions_than_nodes_publish_and_no_fleet(stored, tmp_path):
    out = tmp_path / "map.html"
    assert document("dashboard", stored, "--static", out)["stations"] == 2
    data = embedded(out)
    bus, home = data["map"]["stations"]
    assert Position(*home["position"]) == HOME.snapped(500)
    fixes = {
        Position(*fix) for hour in data["hours"] for t in hour["tracks"] for fix in t["positions"]
    }
    assert fixes == {Position(lat, -0.1).snapped(500) for lat in (51.5, 51.51)}
    assert sorted(bus) == [
        "clouds",
        "indices",
        "means",
        "moves",
        "name",
        "newest",
        "position",
        "stale_after_s",
    ]
    for secret in ("51.501234", "hub", "backlog", "127.0.0.1", tmp_path.name):
        assert not re.search(rf"\b{secret}\b", out.read_text()), secret


def test_a_copy_from_a_warehouse_alone_must_be_told_how_coarse_to_be(stored, tmp_path):
    alone, out = subject.find(str(stored / "warehouse.db"), None), tmp_path / "map.html"
    with pytest.raises(UserError, match="cannot tell which positions the nodes now publish"):
        public.write(alone, out, pages.Look(), None, None, print)
    assert not out.exists()
    public.write(alone, out, pages.Look(), None, 2000, print)
    assert Position(*embedded(out)["map"]["stations"][1]["position"]) == HOME.snapped(2000)
    with pytest.raises(UserError, match=r"must end in \.html"):
        public.write(alone, stored / "warehouse.db", pages.Look(), None, 0, print)
    with pytest.raises(UserError, match="no readings from 2024-03-05"):
        public.write(alone, out, pages.Look(), span(1440, 1500), 0, print)


def test_a_copy_has_only_the_air_and_not_where_a_cyclist_lives(tmp_path):
    # North from home, a rest, on to work, and after a silence further on.
    north = np.r_[0:20, [20] * 15, 21:41, 60:81]
    rows = minutes(0, len(north), lat=HOME.lat + north / 1000, lon=HOME.lon, pulse=90)
    rows = Rows(rows.times_us + (north >= 60) * 600_000_000, rows.columns)
    with closing(Warehouse(tmp_path / "w.db")) as warehouse:
        warehouse.store([consignment("bike", 0, rows)])
        warehouse.store([consignment("clinic", 0, Rows(at([0, 15, 30]), {"pulse": np.ones(3)}))])

    def shown(snap_m):
        out = tmp_path / "map.html"
        public.write(Subject(tmp_path / "w.db", None), out, pages.Look(), None, snap_m, print)
        assert not re.search("pulse|clinic", str(embedded(out)))
        return {
            round(1000 * (lat - HOME.lat)): no2
            for hour in embedded(out)["hours"]
            for track in hour["tracks"]
            for (lat, _), no2 in zip(track["positions"], track["values"]["no2"], strict=True)
        }

    whole, cut = shown(0), shown(None)
    assert set(whole) == set(north)
    assert cut.items() <= whole.items() and {10, 30, 70} <= cut.keys()
    assert min(abs(step - stop) for step in cut for stop in (0, 20, 40, 60, 80)) >= 2  # 222 m
    (first,) = embedded(tmp_path / "map.html")["hours"][-2]["tracks"]
    (resumed,) = first["resumes"]
    assert first["positions"][resumed - 1][0] < HOME.lat + 0.02 < first["positions"][resumed][0]


def test_a_copy_hides_a_replaced_devices_positions_as_it_asked(stored, monkeypatch):
    be_impatient(monkeypatch)
    replacement.replace(stored, "home", None, None, None, keeps_key=False)
    positions, cells_m = public._published(stored)
    assert (positions["home"], cells_m["home"]) == (HOME.snapped(500), 500)


def test_an_operator_sees_the_fleet_and_a_copy_takes_the_running_nodes_word(stored, tmp_path):
    operator = enrol(stored, "laptop", "--role", "operator")
    # The device has a folder of its own, in which its host has asked for more.
    device = (stored / "nodes/home").rename(tmp_path / "device")
    config = device / "node.toml"
    config.write_text(config.read_text().replace("snap_m = 500", "snap_m = 3000"))
    with started("run", stored / "nodes/hub"), started("run", device):
        eventually(lambda: ask(stored / "nodes/hub").get("peers"))
        with closing(Fleet(operator)) as fleet:
            eventually(lambda: fleet.survey(with_details=True)["nodes"][0]["details"])
            found = fleet.survey(with_details=False)
            assert found["nodes"][0]["details"]["links"] == ["hub"]
            assert (found["lookout"], fleet.is_afar) == ("hub", True)
            assert [(n["name"], n["state"]) for n in found["nodes"]] == [
                ("home", "alive"),
                ("hub", "alive"),
            ]
        with closing(Fleet(stored)) as fleet:
            bus, *_ = fleet.survey(with_details=False)["nodes"]
            assert (bus["name"], bus["state"], fleet.is_afar) == ("bus", "never seen", False)
        out = tmp_path / "map.html"
        output("dashboard", stored / "warehouse.db", "--grid", operator, "--static", out)
    assert Position(*embedded(out)["map"]["stations"][1]["position"]) == HOME.snapped(3000)


def test_on_loopback_it_answers_only_to_its_own_names_and_only_reads(stored):
    with closing(Warehouse(stored / "warehouse.db")) as warehouse:
        warehouse.store_alerts([Episode([Spell("disk", "home", "", 0, "home", Course(0), HOME)])])
    with dashboard(stored / "warehouse.db") as served:
        (alert,) = json.loads(get(served.url, "api/alerts")[2])["alerts"]
        assert (alert["nodes"], alert["position"]) == (["home"], None)
        url, port = served.url, urlsplit(served.url).port
        assert url.startswith("http://127.0.0.1:")
        for host in (f"localhost:{port}", f"[::1]:{port}", "LOCALHOST"):
            assert get(url, "api/map", Host=host)[0] == 200
        for host in (f"example.org:{port}", "localhost.example.org", "127.0.0.1.example.org"):
            assert [get(url, path, Host=host)[0] for path in ("", "api/map")] == [421, 421]
        status, headers, _ = get(url)
        assert "default-src 'none'; script-src 'self';" in headers["Content-Security-Policy"]
        assert get(url, **{"If-None-Match": headers["ETag"]})[0] == 304
        assert {get(url, "api/map", method=m)[0] for m in ("POST", "PUT", "DELETE")} == {405}
        day = {"from": "2024-03-04", "until": "2024-03-05"}
        for path, query, expected, words in [
            ("api/map", {"from": "soon"}, 400, "must both be times"),
            ("api/map", day | {"until": "2025-01-01"}, 400, "no more than 48 h"),
            ("api/map", {"from": "9999-01-01", "until": "9999-01-02"}, 400, "must both be times"),
            ("api/tracks", day, 400, "no more than 1 h"),
            ("api/series", day | {"station": "' OR 1", "quantity": "no2"}, 404, "no station"),
            ("api/series", day | {"station": "home", "quantity": "q1"}, 404, "no quantity"),
            ("api/fleet", {}, 404, "add --grid"),
            ("../server.py", {}, 404, "no such page"),
        ]:
            status, _, body = get(url, f"{path}?{urlencode(query)}")
            assert status == expected and words in json.loads(body)["error"], body
        assert "in use. Try --listen" in error_line("dashboard", stored, "--listen", port)
        served.send_signal(signal.SIGINT)
        assert served.wait(30) == 0


def test_a_token_guards_every_document_and_is_never_printed(stored, tmp_path):
    environment = os.environ | {"P2PGRID_DASHBOARD_TOKEN": TOKEN}
    with (
        (tmp_path / "log").open("w") as log,
        dashboard(stored, env=environment, stderr=log) as served,
    ):
        for name in ("map", "tracks", "series", "alerts", "fleet", f"map?token={TOKEN}"):
            assert get(served.url, f"api/{name}")[0] == 401
        assert get(served.url, "api/map", Authorization="Bearer é")[0] == 401
        right = {"Authorization": f"Bearer {TOKEN}", "Host": "air.example.org"}
        assert get(served.url, "api/map", **right)[0] == 200
        assert TOKEN not in served.url + get(served.url)[2]
        (stored / "warehouse.db").rename(stored / "away.db")
        status, _, body = get(served.url, "api/map?from=2024-03-04&until=2024-03-05", **right)
        assert status == 503 and "cannot open the warehouse" in body
    assert (tmp_path / "log").read_text() == ""


def test_it_leaves_loopback_only_with_both_an_address_and_a_token():
    assert server.address_of(None, TOKEN) == server.address_of(None, None) == ("127.0.0.1", 8047)
    assert server.address_of("[::1]", None) == Address("::1", 8047)
    assert server.address_of("0.0.0.0:80", TOKEN) == Address("0.0.0.0", 80)
    for listen, token, words in [
        ("0.0.0.0", None, "set a token"),
        ("[::]:80", None, "set a token"),
        ("pi.example.org", None, "set a token"),
        ("0.0.0.0", "", "16 or more"),
        ("0.0.0.0", "password", "16 or more"),
        ("99999", None, "takes PORT or HOST:PORT"),
    ]:
        with pytest.raises(UserError, match=words):
            server.address_of(listen, token)


def test_wrong_sources_and_tiles_are_named(tmp_path):
    (tmp_path / "air.csv").write_text("time,no2\n")
    with pytest.raises(UserError, match="is not a warehouse"):
        subject.find(str(tmp_path / "air.csv"), None)
    with pytest.raises(UserError, match="--grid: "):
        subject.find(str(tmp_path / "air.csv"), tmp_path)
    for text in ("streets", "https://host/tile.png", "https://a; script-src */{z}/{x}/{y}"):
        with pytest.raises(UserError, match="--tiles takes"):
            pages.Tiles.parse(text, None)
