"""Revoking, remote inspection and damaged or cloned cards, with real processes."""

import json
import shutil
from contextlib import ExitStack

from processes import document, enrol, error_line, output, p2pgrid, started, states
from testbed import ask, eventually, free_port


def outbound_only(folder):
    config = folder / "node.toml"
    lines = config.read_text().splitlines()
    config.write_text(
        "\n".join('listen = "none"' if line.startswith("listen") else line for line in lines)
    )
    return folder


def test_an_operator_inspects_a_node_that_accepts_no_connections(grid, tmp_path):
    hub = enrol(grid, "hub", "--role", "gateway")
    laptop = shutil.move(enrol(grid, "laptop", "--role", "operator"), tmp_path / "laptop")
    hidden = outbound_only(enrol(grid, "hidden", "--position", "51.5,0", no2=10))
    assert "no node of the grid in" in error_line("status", laptop, "--node", "hub")
    with started("run", hub), started("run", hidden) as process:
        eventually(lambda: ask(hidden).get("sampled") and ask(hub).get("streams"))
        for folder in (laptop, grid):
            assert document("status", folder, "--node", "hidden")["pid"] == process.pid
        assert [peer["name"] for peer in document("peers", laptop, "--node", "hub")["peers"]] == [
            "hidden"
        ]
        text = output("status", laptop, "--node", "hub")
        assert all(word in text for word in ("Rows/s", "hidden", "direct", "MB a day"))
        assert (
            document("now", laptop, "--node", "hub", "--near", "51.5,0")["quantities"]["no2"][
                "mean"
            ]
            == 10
        )
        with started("clouds", laptop, "--node", "hidden", "--watch", "--json") as watcher:
            assert [json.loads(watcher.stdout.readline())["name"] for _ in range(2)] == [
                "hidden"
            ] * 2
        assert "knows no node named nobody" in error_line("status", laptop, "--node", "nobody")
        assert "add --node NAME" in error_line("status", laptop)
        assert "is neither" in error_line("status", hidden, "--node", "hub")
        assert "is an operator's folder" in error_line("run", laptop)


def test_a_revoked_node_is_shut_out_and_stays_out(grid, tmp_path):
    enrol(grid, "hub", "--role", "gateway")
    for name in ("stolen", "asleep", "honest"):
        enrol(grid, name, no2=1)
    hub, stolen, asleep, honest = (
        shutil.copytree(grid / "nodes" / name, tmp_path / "devices/nodes" / name)
        for name in ("hub", "stolen", "asleep", "honest")
    )
    with started("run", stolen):
        with started("run", hub), started("run", honest):
            eventually(lambda: states(hub) == {"stolen": "alive", "honest": "alive"})
            outcome = document("revoke", grid, "stolen")
            assert (outcome["confirmed"], outcome["unconfirmed"]) == (["honest", "hub"], ["asleep"])
            assert "revoked" in output("peers", hub)
        stored = output("export", hub).count(",stolen,")
        with ExitStack() as stack:
            for folder in (hub, honest, asleep):
                stack.enter_context(started("run", folder))
                eventually(lambda folder=folder: ask(folder))
            eventually(
                lambda: (asleep / "revoked.json").exists() and ask(hub)["dropped"]["handshake"] > 1
            )
            eventually(
                lambda: all(
                    states(f).get("stolen", "failed") == "failed" for f in (hub, honest, asleep)
                )
            )
            assert output("export", hub).count(",stolen,") == stored
    assert "stolen is revoked" in error_line("run", grid / "nodes/stolen")
    assert "has no node named nobody" in error_line("revoke", grid, "nobody")
    unheard = p2pgrid("revoke", grid, "asleep")
    assert (unheard.returncode, "reached no node" in unheard.stderr) == (1, True)


def test_a_cloned_card_is_named(grid):
    hub, original = enrol(grid, "hub", "--role", "gateway"), enrol(grid, "a", no2=1)
    clone = shutil.copytree(original, grid / "clone")
    config = clone / "node.toml"
    listen = next(line for line in config.read_text().splitlines() if line.startswith("listen"))
    config.write_text(config.read_text().replace(listen, f'listen = "127.0.0.1:{free_port()}"'))
    with started("run", hub), started("run", original), started("run", clone):
        eventually(lambda: [s["node"] for s in ask(hub).get("streams", [])] == ["a", "a"])
        eventually(lambda: "2 daemons run as a" in str(ask(hub)["problems"]))


def test_a_node_with_a_ruined_spool_says_so_and_keeps_sampling(grid):
    node = enrol(grid, "a", no2=1)
    (node / "spool.db").write_text("not a database, though long enough to look like one")
    with started("run", node):
        eventually(lambda: ask(node).get("sampled"))
        assert "spool.damaged-1.db" in str(ask(node)["problems"])
    assert (node / "spool.damaged-1.db").read_text().startswith("not a database")


def test_a_node_finds_its_way_back_through_a_peer_that_it_remembers(grid):
    seed = enrol(grid, "seed")
    other, node = enrol(grid, "other"), outbound_only(enrol(grid, "node", "--seed", "seed"))
    with started("run", other):
        with started("run", seed), started("run", node):
            eventually(lambda: sum(peer["linked"] for peer in ask(node).get("peers", [])) == 2)
            eventually(
                lambda: str(ask(other)["address"]).encode() in (node / "spool.db-wal").read_bytes()
            )
        with started("run", node):
            eventually(lambda: states(node).get("other") == "alive")
