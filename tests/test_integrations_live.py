"""Real daemons, scraped over HTTP and publishing to a real Mosquitto. Readings are synthetic."""

import http.client
import json
import os
import re
import select
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import time
from contextlib import ExitStack, closing, suppress
from types import SimpleNamespace

import numpy as np
import pytest
import trio
from conftest import need
from paho.mqtt.client import CallbackAPIVersion, Client
from prometheus_client.parser import text_string_to_metric_families
from testbed import Grid, Process, eventually, free_port

from p2pgrid.agent import daemon, enrolment
from p2pgrid.agent.config import NodeConfig
from p2pgrid.agent.integrations.bulletin import Outlook
from p2pgrid.agent.integrations.config import Metrics, Mqtt
from p2pgrid.agent.integrations.endpoint import MAX_CONNECTIONS, MAX_REQUEST_BYTES
from p2pgrid.agent.integrations.latest import Latest, Value
from p2pgrid.agent.integrations.publisher import Publisher
from p2pgrid.model.errors import UserError
from p2pgrid.protocol.messages import Batch, Delivery
from p2pgrid.protocol.stores import Consignment
from p2pgrid.sensors.config import Command
from p2pgrid.sensors.refinery import to_rows
from p2pgrid.warehouse.writer import Warehouse

MOSQUITTO = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
PASSWORD, TOKEN = "pässword never in a log", "token-never-in-a-log"
NO2 = "p2pgrid/stations/school/no2"
SENSOR = ["sh", "-c", "while cat reading; do sleep 0.1; done"]


class Broker(Process):
    """With a login, and with TLS on a second port. It keeps nothing over a restart."""

    def __init__(self, stack, folder):
        self.folder, self.port, self.tls_port = folder, free_port(), free_port()
        for command in (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test "
            "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out ca.pem",
            "cat key.pem ca.pem > both.pem",
            f"mosquitto_passwd -c -b logins grid '{PASSWORD}'",
        ):
            subprocess.run(command, shell=True, cwd=folder, check=True, capture_output=True)
        (folder / "password").write_text(PASSWORD + "\n")
        (folder / "acl").write_text("user grid\ntopic p2pgrid/#\ntopic homeassistant/#\n")
        (folder / "conf").write_text(
            "user root\npassword_file logins\nacl_file acl\n"
            f"listener {self.port} 127.0.0.1\nlistener {self.tls_port} 127.0.0.1\n"
            "certfile ca.pem\nkeyfile key.pem\ncafile ca.pem\nrequire_certificate true\n"
        )
        super().__init__([MOSQUITTO, "-c", "conf"], folder / "log", cwd=folder)
        self._stack = stack
        stack.callback(self.kill)

    def config(self, **changes):
        files = {"password_file": "password", "ca_file": "ca.pem", "tls_file": "both.pem"}
        settings = {key: str(self.folder / name) for key, name in files.items()}
        settings |= {"broker": f"mqtts://127.0.0.1:{self.tls_port}", "username": "grid"}
        return Mqtt(**settings | {"every_s": 0.1} | changes)

    def listen(self):
        """A list that fills with every message, once the broker is up."""
        heard, client = [], Client(CallbackAPIVersion.VERSION2)
        client.username_pw_set("grid", PASSWORD)
        client.on_message = lambda _, __, message: heard.append(message)
        subscribed = []
        client.on_subscribe = lambda *_: subscribed.append(True)

        def connects():
            with suppress(ConnectionError):
                return not client.connect("127.0.0.1", self.port)

        eventually(connects)
        client.subscribe("#")
        eventually(lambda: client.loop(0.05) or subscribed)

        def so_far():
            while not client.loop(0) and select.select([client.socket()], [], [], 0)[0]:
                pass
            return heard

        self._stack.callback(client.disconnect)
        return so_far


def last(heard, topic):
    payloads = [message.payload for message in heard() if message.topic == topic]
    if not payloads:
        return {}
    return json.loads(payloads[-1]) if payloads[-1].startswith(b"{") else payloads[-1].decode()


@pytest.fixture
def broker(tmp_path):
    need(MOSQUITTO and shutil.which("openssl"), "install mosquitto and openssl")
    with ExitStack() as stack:
        yield Broker(stack, tmp_path).start()


def get(port, path, method="GET", tls=None, **headers):
    """Status 0 if nothing listens."""
    kind = http.client.HTTPSConnection if tls else http.client.HTTPConnection
    options = {"context": tls} if tls else {}
    with suppress(ConnectionRefusedError), closing(kind("127.0.0.1", port, **options)) as server:
        server.request(method, path, headers=headers)
        response = server.getresponse()
        return SimpleNamespace(status=response.status, text=response.read().decode())
    return SimpleNamespace(status=0, text="")


def scrape(port, **options):
    """Values by name and then the labels' values."""
    found = {}
    for family in text_string_to_metric_families(get(port, "/metrics", **options).text):
        assert family.documentation and family.type in ("counter", "gauge")
        for sample in family.samples:
            assert re.fullmatch("(p2pgrid|process)(_[a-z]+)+", sample.name)
            key = sample.name.removeprefix("p2pgrid_"), *sample.labels.values()
            assert key not in found
            found[key] = sample.value
    return found


def test_a_grid_is_scraped_and_published_through_a_brokers_freeze_and_restart(broker):
    grid = Grid(broker._stack, ["no2"], "15m")
    settings = grid.grid / "grid.toml"
    settings.write_text(settings.read_text().replace("interval_s = 1.0", "interval_s = 0.3"))
    port, own_port, heard = free_port(), free_port(), broker.listen()
    (broker.folder / "token").write_text(TOKEN)
    files = {
        "token_file": str(broker.folder / "token"),
        "tls_file": str(broker.folder / "both.pem"),
    }
    guarded = Metrics(listen=f"127.0.0.1:{port}", **files)
    gateway = grid.add("hub", mqtt=broker.config(), metrics=guarded).start()
    sensors, own = [Command(command=SENSOR)], Metrics(listen=f"127.0.0.1:{own_port}")
    node = grid.add("school", ["hub"], role="static", sensors=sensors, metrics=own)
    tls = ssl.create_default_context(cafile=broker.folder / "ca.pem")
    login = {"tls": tls, "Authorization": f"Bearer {TOKEN}"}
    concentration = "concentration_grams_per_cubic_meter", "school", "no2"

    def measure(no2):
        (grid.folder / "draft").write_text(json.dumps({"no2": no2, "lat": 51.52, "lon": 1}) + "\n")
        (grid.folder / "draft").replace(grid.nodes["school"].folder / "reading")

    measure(21)
    node.start()
    eventually(lambda: last(heard, NO2).get("value") == 21)
    eventually(lambda: scrape(own_port).get(concentration) == 21e-6)
    found = scrape(port, **login)
    assert (found[concentration], found["peer_up", "school", "static"]) == (21e-6, 1)
    eventually(lambda: get(port, "/health", tls=tls).text == '{"status":"ok"}\n')
    assert set(json.loads(get(own_port, "/health").text)["checks"].values()) == {"ok"}
    assert get(port, "/metrics", tls=tls).status == 401
    assert get(port, "/metrics", tls=tls, Authorization=f"Bearer {TOKEN}é").status == 401
    check_bounds(own_port)

    # A frozen broker, and then a dead one, hold up no delivery.
    broker.signal(signal.SIGSTOP)
    measure(22)
    eventually(lambda: scrape(port, **login)[concentration] == 22e-6)
    broker.kill()
    measure(23)
    eventually(lambda: scrape(port, **login)[concentration] == 23e-6)
    assert get(port, "/health", tls=tls).status == 503
    assert any(text.startswith("MQTT fails: 127.0.0.1") for text in grid.ask("hub")["problems"])
    heard = broker.start().listen()
    eventually(lambda: last(heard, NO2) and last(heard, "p2pgrid/gateways/hub") == "online")
    assert {json.loads(m.payload)["value"] for m in heard() if m.topic == NO2} == {23}
    assert last(heard, "p2pgrid/alerts/school")["value"] is False
    newcomer = broker.listen()
    eventually(lambda: last(newcomer, NO2))
    retained = sorted(m.topic.rsplit("/", 2)[1] for m in newcomer() if m.retain)
    assert retained == ["alert", "gateways", "no2"]

    measure(1e6)
    eventually(lambda: last(heard, NO2)["flag"] == "out-of-range")
    assert last(heard, NO2)["value"] is None
    eventually(lambda: concentration not in scrape(own_port))
    measure(24)
    eventually(lambda: last(heard, NO2)["value"] == 24)
    node.signal(signal.SIGTERM)
    eventually(lambda: last(heard, NO2)["state"] == "stale")
    eventually(lambda: concentration not in scrape(port, **login))
    shown = [get(port, path, **login).text for path in ("/metrics", "/health")]
    assert not any("51.52" in text for text in [*shown, *(m.payload.decode() for m in heard())])
    shown += [json.dumps(grid.ask("hub"), ensure_ascii=False)]
    gateway.signal(signal.SIGTERM)
    eventually(lambda: last(heard, "p2pgrid/gateways/hub") == "offline")
    assert gateway.popen.wait(20) == 0
    shown += [log.read_text() for log in grid.folder.glob("*.log")]
    assert not re.search("never.in.a.log|Traceback", "".join(shown))


def check_bounds(port):
    assert get(port, "/metrics", Host="elsewhere.example").status == 401
    assert (get(port, "/").status, get(port, "/health", "POST").status) == (404, 405)
    assert vars(get(port, "/health?x=1", "HEAD")) == {"status": 200, "text": ""}
    with ExitStack() as stack:

        def connect():
            return stack.enter_context(socket.create_connection(("127.0.0.1", port), 5))

        for request in (b"\xff\x00\n\n", b"x" * MAX_REQUEST_BYTES):
            (connection := connect()).sendall(request)
            assert connection.recv(100).startswith(b"HTTP/1.1 400")
        idle = [connect() for _ in range(MAX_CONNECTIONS)]
        assert get(port, "/health").status == 200
        assert idle[0].recv(1) == b""


async def until(check):
    await trio.to_thread.run_sync(eventually, check)


async def test_each_way_to_miss_a_broker_is_named(broker):
    broker.listen()
    (broker.folder / "wrong").write_text("wrong")
    plain = {"ca_file": None, "tls_file": None}
    cases = {
        "certificate is not trusted (self": {"ca_file": None},
        "not valid for 'localhost'": {"broker": f"mqtts://localhost:{broker.tls_port}"},
        "refuses the connection: Not authorized": {"password_file": "wrong"},
        "refuses the topic air/gateways/hub: Not authorized": {"topic": "air"},
        "hung up: check the port": {"broker": f"mqtt://127.0.0.1:{broker.tls_port}", **plain},
    }
    for expected, changes in cases.items():
        publisher = Publisher(broker.config(**changes), broker.folder, "g", "hub")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(publisher.run, lambda: Outlook({}, None), print)
            await until(lambda: "not connected yet" not in str(publisher.problem))  # noqa: B023
            nursery.cancel_scope.cancel()
        assert expected in publisher.problem


async def test_nothing_piles_up_for_a_frozen_broker(broker, monkeypatch):
    monkeypatch.setattr("p2pgrid.agent.integrations.publisher._KEEPALIVE_S", 1)
    broker.listen()
    publisher, rounds = Publisher(broker.config(), broker.folder, "g", "hub"), []
    async with trio.open_nursery() as nursery:
        nursery.start_soon(publisher.run, lambda: rounds.append(1) or Outlook({}, None), print)
        await until(lambda: publisher.problem is None)
        broker.signal(signal.SIGSTOP)
        rounds.clear()
        await until(lambda: publisher.problem)
        assert len(rounds) <= 2
        broker.signal(signal.SIGCONT)
        await until(lambda: publisher.problem is None)
        nursery.cancel_scope.cancel()


async def test_a_gateway_gives_up_a_station_that_another_takes(broker):
    heard = broker.listen()
    held = {"one": {"school": {"no2": Value("current", 1, 0, None)}}, "two": {}}
    async with trio.open_nursery() as nursery:
        for name, stations in held.items():
            publisher = Publisher(broker.config(), broker.folder, "g", name)
            nursery.start_soon(
                publisher.run, lambda s=stations: Outlook(dict(s), None), stations.pop
            )
        await until(lambda: last(heard, NO2))
        held["two"]["school"] = {"no2": Value("current", 2, 0, None)}
        await until(lambda: not held["one"] and last(heard, NO2)["value"] == 2)
        config = last(heard, "homeassistant/sensor/p2pgrid-g-school/no2/config")
        assert held["two"] and config["availability"][0] == {"topic": "p2pgrid/gateways/two"}
        nursery.cancel_scope.cancel()


def test_a_gateway_sees_readings_as_its_warehouse_corrects_them(tmp_path):
    enrolment.create_grid(tmp_path / "grid")
    sender = enrolment.write_node(tmp_path / "grid", "pi", "school", "static", NodeConfig())
    latest, now_us = Latest(), time.time_ns() // 1000
    latest.now_us = lambda: now_us
    rows = to_rows(np.array([now_us]), [{"no2": 10, "o3": 10}])
    with closing(Warehouse(tmp_path / "warehouse.db", latest.note)) as warehouse:
        warehouse._db.execute(
            "INSERT INTO correction_rows (kind, station, quantity, start_us, end_us, reason, "
            f"made_us) VALUES ('flag', 'school', 'o3', 0, {2 * now_us}, '', 0)"
        )
        batches = [Batch(bytes(8), 0, 1, rows.pack()), Batch(bytes(8), 1, 2, b"damaged")]
        warehouse.store([Consignment(sender.certificate, Delivery(1, batches, [], []))])
    assert latest.stations(900, {"pi": "school"}) == {
        "school": {
            "no2": Value("current", 10, now_us, None),
            "o3": Value("flagged", None, now_us, "withdrawn"),
        }
    }


async def test_what_cannot_work_stops_the_start_with_its_cause(tmp_path, monkeypatch):
    enrolment.create_grid(grid := tmp_path / "grid")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        listen, mqtts = f"127.0.0.1:{taken.getsockname()[1]}", f"mqtts://127.0.0.1:{free_port()}"
        (tmp_path / "short").write_text("short")
        short = str(tmp_path / "short")
        for role, tables, expected in (
            ("static", {"mqtt": Mqtt(broker=mqtts)}, "is for a gateway"),
            ("static", {"metrics": Metrics(listen=listen)}, f"{listen}: Address already in use$"),
            ("static", {"metrics": Metrics(listen=listen, token_file=short)}, "16 characters"),
            ("static", {"metrics": Metrics(listen=listen, tls_file=short)}, "must hold an unencr"),
            ("gateway", {"mqtt": Mqtt(broker=mqtts, ca_file="ca.pem")}, "ca.pem: No such file"),
        ):
            node = enrolment.write_node(grid, role, role, role, NodeConfig(listen="none", **tables))
            with pytest.raises(UserError, match=expected):
                await daemon.serve(node.folder)
    monkeypatch.delitem(sys.modules, Publisher.__module__)
    monkeypatch.setitem(sys.modules, "paho.mqtt.client", None)
    with pytest.raises(UserError, match=r"pip install 'p2pgrid\[mqtt]'"):
        await daemon.serve(node.folder)


def test_a_daemon_imports_no_integration_until_it_is_configured():
    code = "import sys, p2pgrid.agent.daemon; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert [name for name in modules if re.search(r"paho|integrations\.", name)] == [
        "p2pgrid.agent.integrations.config"
    ]
