"""`init`, `enrol`, `run` and the commands that inspect a node, as real processes."""

import json
import os
import pty
import signal
import socket
import sqlite3
from contextlib import ExitStack, closing

from processes import document, enrol, error_line, output, p2pgrid, started, states
from testbed import ask, eventually


def test_a_live_grid_set_up_by_hand(grid):
    gateway = enrol(grid, "hub", "--role", "gateway")
    clean = enrol(grid, "park", "--role", "static", "--position", "51.5,-0.1", no2=10)
    dirty = enrol(grid, "[red]kerb", "--position", "51.501,-0.1", "--seed", "park", no2=90)
    with ExitStack() as stack:
        for folder in (gateway, clean, dirty):
            stack.enter_context(started("run", folder))
        eventually(lambda: states(gateway) == {"park": "alive", "[red]kerb": "alive"})
        windows = set()

        def has_seen_three_windows():
            clouds = ask(clean, "clouds")
            if len(clouds.get("clouds", [])) == 2:
                windows.add(clouds["start"])
                found = [(c["name"], c["centre"], c["nodes"]) for c in clouds["clouds"]]
                assert found == [
                    ("Blue", [10, 5, None], ["park"]),
                    ("Red", [90, 5, None], ["[red]kerb"]),
                ]
            return len(windows) == 3

        eventually(has_seen_three_windows)
        assert "local to [red]kerb" in output("clouds", clean)
        assert "[red]kerb" in output("peers", clean)
        assert "2 alive" in output("status", clean)
        place = ("now", gateway, "--near", "51.5,-0.1", "--within")
        assert document(*place, 50)["quantities"]["no2"]["mean"] == 10
        assert document(*place, 500)["quantities"]["no2"]["mean"] == 50
        assert "111 m" in output(*place, 500)
        with started("status", clean, "--watch", "--json") as watcher:
            first, second = (json.loads(watcher.stdout.readline()) for _ in range(2))
        assert first["sampled"] < second["sampled"]
        eventually(lambda: output("export", grid).count(",park,10.0,5.0") >= second["sampled"])
    with closing(sqlite3.connect(grid / "warehouse.db")) as db:
        assert db.execute("SELECT count(DISTINCT window_start) FROM clouds").fetchone()[0] >= 2


def test_stopping_killing_and_restarting_a_node(grid, tmp_path):
    first, second = enrol(grid, "first", "--role", "gateway"), enrol(grid, "second")
    with started("run", first), (tmp_path / "log").open("w+") as log:
        with started("run", second, stderr=log) as process:
            eventually(lambda: states(first) == {"second": "alive"})
            status = document("status", second)
            assert (status["name"], status["role"], status["pid"]) == (
                "second",
                "static",
                process.pid,
            )
            process.send_signal(signal.SIGTERM)
            assert process.wait(10) == 0
        eventually(lambda: states(first) == {"second": "left"})
        log.seek(0)
        events = [json.loads(line)["event"] for line in log]
        assert (events[0], events[-1]) == ("started", "stopped")
        with started("run", second):
            eventually(lambda: states(first) == {"second": "alive"})
        eventually(lambda: states(first) == {"second": "failed"})
        assert "is not running" in error_line("status", second)
        with started("run", second) as process:
            eventually(lambda: states(first) == {"second": "alive"})
            process.send_signal(signal.SIGSTOP)
            eventually(lambda: states(first) == {"second": "failed"})
            process.send_signal(signal.SIGCONT)
            eventually(
                lambda: (states(first), states(second)) == ({"second": "alive"}, {"first": "alive"})
            )


def test_logs_are_readable_on_a_terminal(grid):
    ours, theirs = pty.openpty()
    with started("run", enrol(grid, "a"), stderr=theirs), os.fdopen(ours) as terminal:
        line = terminal.readline()
    os.close(theirs)
    assert "started" in line
    assert "{" not in line


def test_a_locked_warehouse_delays_readings_and_loses_none(grid):
    gateway, node = enrol(grid, "hub", "--role", "gateway"), enrol(grid, "a", no2=1)
    with started("run", gateway), started("run", node):
        eventually(lambda: ask(gateway) and ",a," in output("export", grid))
        with closing(sqlite3.connect(grid / "warehouse.db", timeout=20)) as db:
            db.execute("BEGIN IMMEDIATE")
            eventually(
                lambda: "the warehouse fails: database is locked" in ask(gateway)["problems"]
            )
            sampled = ask(node)["sampled"]
        eventually(lambda: output("export", grid).count(",a,") >= sampled)


def test_a_sensor_that_cannot_start_is_a_problem_and_no_crash(grid):
    node = enrol(grid, "a")
    with (node / "node.toml").open("a") as config:
        config.write('[[sensors]]\ndriver = "command"\ncommand = ["./no-such-program"]\n')
    with started("run", node):
        eventually(lambda: "no-such-program" in str(ask(node).get("problems")))


def test_a_node_replays_its_own_station_once_however_often_it_runs(grid):
    gateway = enrol(grid, "hub", "--role", "gateway")
    (gateway / "old.csv").write_text("time,station,no2\n2020-01-01,hub,4\n2020-01-01,other,5\n")
    with (gateway / "node.toml").open("a") as config:
        config.write('[[sensors]]\ndriver = "replay"\nfile = "old.csv"\n')
    for _ in range(2):
        with started("run", gateway):
            eventually(lambda: ask(gateway, "progress").get("done"))
        assert output("export", grid) == "time,station,no2\n2020-01-01T00:00:00Z,hub,4.0\n"
        for spool_file in gateway.glob("spool.db*"):
            spool_file.unlink()


def test_a_replayed_file_that_has_changed_is_not_played_again(grid):
    node = enrol(grid, "a")
    (node / "old.csv").write_text("time,station,no2\n2020-01-01,a,4\n")
    with (node / "node.toml").open("a") as config:
        config.write('[[sensors]]\ndriver = "replay"\nfile = "old.csv"\n')
    with started("run", node):
        eventually(lambda: ask(node).get("sampled"))
    (node / "old.csv").write_text("time,station,no2\n2020-01-01,a,4\n2020-01-02,a,5\n")
    assert "has changed since it was played" in p2pgrid("run", node).stderr.splitlines()[-1]


def test_each_mistake_in_running_a_node_gets_one_line(grid):
    node = enrol(grid, "a")
    assert "is not running. Start it with: p2pgrid run" in error_line("peers", node)
    assert "is a grid's folder. Name one of its nodes" in error_line("run", grid)
    assert "is not a node's folder" in error_line("clouds", grid / "nowhere")
    with started("run", node):
        port = int(eventually(lambda: ask(node))["address"].split(":")[1])
        assert "a daemon is already running in" in error_line("run", node)
        assert ask(node)["name"] == "a"
        assert "--near: '51.5' is not LAT,LON" in error_line("now", node, "--near", "51.5")
    with socket.create_server(("127.0.0.1", port)):
        assert f"127.0.0.1:{port}: the port is in use" in error_line("run", node)
    (node / "node.toml").write_text("listen = 7447")
    assert f"{node / 'node.toml'}: listen cannot be 7447. Where to" in error_line("run", node)
