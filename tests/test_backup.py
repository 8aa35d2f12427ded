import json
import os
import random
import shutil
import threading
import zipfile
from contextlib import ExitStack, closing
from functools import partial

import pytest
from msgspec.structs import replace
from processes import document, enrol, started
from stores import query
from test_sockets import until
from test_time import JustBooted
from test_warehouse import exported
from testbed import ask, eventually

from p2pgrid.agent import daemon, enrolment, keys, paths, revocations, snapshots
from p2pgrid.agent.sites import Site
from p2pgrid.files import archive
from p2pgrid.fleet import backups, operator, restoring
from p2pgrid.model.errors import UserError
from p2pgrid.model.nodes import Address
from p2pgrid.model.times import HOUR_US
from p2pgrid.protocol.identity import Revocation, sign
from p2pgrid.warehouse.writer import Warehouse


def ignore(*_):
    pass


def back_up(grid, out, is_offline=True, tell=ignore):
    return backups.back_up(grid, out, is_offline, False, tell, ignore)


def restore(file, grid, existing="refuse", tell=ignore):
    return restoring.restore(file, grid, existing, True, tell, ignore)


def files_in(folder):
    return {
        str(path.relative_to(folder)): path.is_file() and path.read_bytes()
        for path in folder.rglob("*")
    }


def revoke_here(grid, name):
    key = keys.read_identity(grid / "nodes" / name).certificate.link_key
    revocations.add_to_all(grid, [sign(Revocation(name, key), keys.read_authority(grid))])


def names_in(grid):
    return [node.certificate.name for node in enrolment.enrolled(grid)]


@pytest.fixture
def city(tmp_path):
    enrolment.create_grid(city := tmp_path / "city")
    for name, role in {"hub": "gateway", "park": "static", "lock": "static"}.items():
        enrolment.enrol(city, name, role)
    return city


@pytest.fixture
def saved(city, tmp_path):
    back_up(city, tmp_path / "saved.zip")
    return tmp_path / "saved.zip"


def test_all_that_the_folder_holds_comes_back_and_stays_private(city, tmp_path):
    (city / "pushed/empty").mkdir(parents=True)
    (city / "pushed/über-wal").write_text("not a log")
    (city / "nodes/park/sensor").touch(0o755)
    os.utime(city / "grid.toml", (0, 0))  # As a Pi with no clock would date it.
    (tmp_path / "elsewhere.toml").write_text("linked")
    (city / "linked.toml").symlink_to(tmp_path / "elsewhere.toml")
    wanted = files_in(city)
    (city / "loop").symlink_to(tmp_path)
    back_up(city, tmp_path / "saved.zip")
    restore(tmp_path / "saved.zip", new := tmp_path / "new")
    assert files_in(new) == wanted | {"nodes/hub/restored": b"2\n"}
    assert os.access(new / "nodes/park/sensor", os.X_OK)
    private = [tmp_path / "saved.zip", new, *new.rglob("*.key"), new / "nodes/park"]
    assert not any(path.stat().st_mode & 0o077 for path in private)


def test_a_backup_replaces_nothing_unasked_and_is_not_kept_in_the_grid(city, saved):
    with pytest.raises(UserError, match="exists"):
        back_up(city, saved)
    with pytest.raises(UserError, match="would be lost with it"):
        back_up(city, city / "saved.zip")


def test_a_restore_overwrites_nothing_unasked(city, saved, tmp_path):
    old = (city / "grid.toml").read_text()
    (city / "grid.toml").write_text("newer")
    (city / "authority.key").unlink()
    before = files_in(city)
    with pytest.raises(UserError, match="is not empty"):
        restore(saved, city)
    assert files_in(city) == before
    assert restore(saved, city, "keep")["files"] == 1
    assert (city / "grid.toml").read_text() == "newer" and len(names_in(city)) == 3
    aside = restore(saved, city, "overwrite")["set_aside"]
    assert (city / "grid.toml").read_text() == old
    assert files_in(city / aside) == {"grid.toml": b"newer"}
    enrolment.create_grid(tmp_path / "other")
    with pytest.raises(UserError, match="another grid"):
        restore(saved, tmp_path / "other", "overwrite")


def test_not_even_overwriting_undoes_a_revocation_or_a_replacement(city, tmp_path):
    revoke_here(city, "lock")
    Warehouse(city / "warehouse.db").close()
    back_up(city, saved := tmp_path / "saved.zip")
    revoke_here(city, "park")
    shutil.rmtree(city / "nodes/park")
    successor = enrolment.enrol(city, "park", "static")
    (city / "revoked.json").write_text("damaged")
    (city / "warehouse.db").unlink()
    restored = restore(saved, city, "overwrite")
    assert (restored["revoked"], restored["cannot_refill"]) == (["lock", "park"], ["park"])
    assert enrolment.enrolled(city)[1:] == [successor]
    authority_key = keys.read_identity(successor.folder).authority_key
    assert all(len(revocations.read(f, authority_key)) == 2 for f in paths.node_folders(city))


def test_a_warehouse_is_taken_with_its_log_and_never_put_under_a_daemon(city, tmp_path):
    with closing(Warehouse(city / "warehouse.db")) as live:
        live._db.execute("CREATE TABLE notes AS SELECT 'in the log' AS text")
        back_up(city, saved := tmp_path / "saved.zip")
        live._db.execute("UPDATE notes SET text = 'later'")
        log = (city / "warehouse.db-wal").read_bytes()
        with paths.locked(city / "nodes/hub", ""), pytest.raises(UserError, match="stop it first"):
            restore(saved, city, "overwrite")
    (city / "warehouse.db").unlink()
    (city / "warehouse.db-wal").write_bytes(log)
    restore(saved, city, "keep")
    assert query(city / "warehouse.db", "SELECT * FROM notes") == [("in the log",)]


def test_a_damaged_warehouse_makes_no_backup(city, tmp_path):
    Warehouse(city / "warehouse.db").close()
    with (city / "warehouse.db").open("r+b") as file:
        file.seek(3 * 4096)
        file.write(b"\xff" * 4096)
    with pytest.raises(UserError, match="cannot be copied"):
        back_up(city, tmp_path / "saved.zip")
    assert list(tmp_path.iterdir()) == [city]


def test_a_warehouse_outside_the_folder_comes_back_inside_it(tmp_path):
    enrolment.create_grid(grid := tmp_path / "grid")
    enrolment.enrol(grid, "hub", "gateway", warehouse=str(outside := tmp_path / "air.db"))
    Warehouse(outside).close()
    back_up(grid, tmp_path / "saved.zip")
    outside.unlink()
    restore(tmp_path / "saved.zip", new := tmp_path / "new")
    assert enrolment.read_node(new / "nodes/hub").config.warehouse == "warehouse.db"
    assert (new / "nodes/hub/warehouse.db").exists() and not outside.exists()


def test_postgresql_is_left_to_its_own_tools(tmp_path):
    enrolment.create_grid(grid := tmp_path / "grid")
    enrolment.enrol(grid, "hub", "gateway", warehouse="postgresql://me:secret@localhost/air")
    back_up(grid, tmp_path / "saved.zip", tell=(said := []).append)
    assert "pg_dump" in said[0] and "secret" not in said[0]


def test_an_unreachable_gateway_is_an_error_even_beside_an_old_copy(tmp_path, monkeypatch):
    enrolment.create_grid(grid := tmp_path / "grid")
    hub = enrolment.enrol(grid, "hub", "gateway", Address.parse("hub.example"))
    Warehouse(hub.folder / "warehouse.db").close()
    monkeypatch.setattr(operator, "knock", lambda *_: "it cannot be reached")
    with pytest.raises(UserError, match=r"is on hub, but it cannot be reached.*--offline"):
        back_up(grid, tmp_path / "saved.zip", is_offline=False)
    assert not (tmp_path / "saved.zip").exists()


def test_a_large_grid_that_is_out_of_reach_is_soon_given_up(city, monkeypatch):
    enrolment.enrol_all(city, [Site(f"post-{number}") for number in range(40)])
    tried, together = [], threading.Barrier(23, timeout=20)

    def knock(_, contact):
        tried.append(contact)
        if len(tried) > 1:
            together.wait()
        return "it cannot be reached"

    monkeypatch.setattr(operator, "knock", knock)
    with operator.learning_revocations(city) as session:
        assert (session, len(tried)) == (None, 24)


def test_damage_anywhere_is_refused_or_harmless(saved, tmp_path):
    whole, rng, refused = saved.read_bytes(), random.Random(0), 0
    restore(saved, tmp_path / "whole")
    for number in range(80):
        at = (
            rng.randrange(len(whole) - 1000 * (number % 2))
            if number % 4
            else -rng.randrange(2, 900)
        )
        bad = whole[:at] + bytes([whole[at] ^ rng.randrange(1, 256)]) + whole[at + 1 :]
        saved.write_bytes(whole[:at] if number % 10 == 0 else bad)
        try:
            restore(saved, new := tmp_path / str(number))
        except UserError:
            refused += 1
            assert not new.exists()
        else:
            assert files_in(new) == files_in(tmp_path / "whole")
    assert refused > 50


@pytest.mark.parametrize(
    ("name", "mode", "size", "cause"),
    [
        ("../../escaped", 0, None, "outside the grid's folder"),
        ("/escaped", 0, None, "outside the grid's folder"),
        ("link", 0o120777, None, "not a plain file"),
        ("huge", 0, 1 << 55, "MB free"),
        ("larger than it says", 0, 3, "damaged"),
    ],
)
def test_an_archive_that_no_backup_would_be_is_refused(saved, tmp_path, name, mode, size, cause):
    with zipfile.ZipFile(saved) as good, zipfile.ZipFile(tmp_path / "bad.zip", "w") as bad:
        manifest = json.loads(good.read(archive.MANIFEST))
        for entry in good.namelist()[:-1]:
            bad.writestr(entry, good.read(entry))
        bad.writestr(archive.MANIFEST, json.dumps(manifest | {"names": [*manifest["names"], name]}))
        bad.writestr(f"grid/{name}", "../..")
        bad.filelist[-1].external_attr, bad.filelist[-1].file_size = mode << 16, size or 5
    before = files_in(tmp_path)
    with pytest.raises(UserError, match=cause):
        restore(tmp_path / "bad.zip", tmp_path / "new")
    assert files_in(tmp_path) == before


def stored(warehouse, node):
    sql = f"SELECT stream_id, seq FROM node_readings WHERE node = '{node}' ORDER BY 1, 2"
    return query(warehouse, sql)


def test_the_laptop_and_the_gateway_are_lost_and_the_gap_refills(grid, tmp_path):
    settings = grid / "grid.toml"
    settings.write_text(settings.read_text().replace("interval_s = 0.3", "interval_s = 0.1"))
    enrol(grid, "hub", "--role", "gateway", "--warehouse", "x")
    hub = enrolment.read_node(grid / "nodes/hub")
    enrolment.write_node(
        grid, "hub", "hub", "gateway", replace(hub.config, warehouse="warehouse.db")
    )
    for name in ("park", "stolen"):
        enrol(grid, name, "--behind-nat", no2=5)
    shutil.copytree(grid / "nodes", devices := tmp_path / "devices")
    live, saved = devices / "hub/warehouse.db", tmp_path / "saved.zip"
    with ExitStack() as stack:
        running = {f.name: stack.enter_context(started("run", f)) for f in devices.iterdir()}
        eventually(lambda: ask(devices / "hub") and stored(live, "park") and stored(live, "stolen"))
        with operator.session(grid) as session, pytest.raises(UserError, match="authority key"):
            forged = partial(session.ask, "hub", "snapshot")
            next(snapshots.fetch(forged, bytes(32), hub.certificate.link_key, 1, ignore))
        (found,) = document("backup", grid, "-o", saved)["warehouses"]
        assert found["from"].startswith("hub at ")
        running["stolen"].kill()
        assert "park" in document("revoke", grid, "stolen")["confirmed"]
        # The grid's own word is enough to keep a revocation that the backup lacks.
        spare = document("restore", saved, tmp_path / "spare")
        assert spare["revoked"] == spare["cannot_refill"] == ["stolen"]
        before_the_loss = len(stored(live, "park"))
        for name in ("hub", "park"):
            running[name].kill()
        for lost in (grid, devices / "hub"):
            shutil.rmtree(lost)

        new = tmp_path / "new"
        assert restoring.restore(saved, new, "refuse", False, ignore, ignore)["revoked"] == []
        live = new / "nodes/hub/warehouse.db"
        of_the_thief = stored(live, "stolen")
        assert 0 < len(stored(live, "park")) < before_the_loss
        # The thief is the first to find the gateway, which has not heard of the theft.
        shutil.copyfile(settings := new / "grid.toml", devices / "stolen/grid.toml")
        slower = settings.read_text().replace("probe_interval_s = 0.1", "probe_interval_s = 0.5")
        (new / "nodes/hub/grid.toml").write_text(slower)
        for folder in (new / "nodes/hub", devices / "stolen"):
            stack.enter_context(started("run", folder))
        eventually(lambda: ask(devices / "stolen").get("route") == [])
        # The gateway counts its links once a probe. Having missed this one, it would wait for 40.
        linked_s = eventually(lambda: ask(new / "nodes/hub").get("uptime_s"))
        eventually(lambda: ask(new / "nodes/hub").get("uptime_s", 0) > linked_s + 0.7)
        (devices / "park/sensor.py").write_text("")
        stack.enter_context(started("run", devices / "park"))
        sampled = eventually(lambda: ask(devices / "park"))["sampled"]
        eventually(lambda: len(stored(live, "park")) >= sampled)
        assert stored(live, "park") == [(stored(live, "park")[0][0], n) for n in range(sampled)]
        assert stored(live, "stolen") == of_the_thief
        eventually(lambda: not (new / "nodes/hub/restored").exists())
        warnings = ask(new / "nodes/hub", "logs")["lines"]
        assert [line["name"] for line in warnings if "refill" in line["event"]] == ["stolen"]
        back_up(new, tmp_path / "next.zip", is_offline=False)
        assert names_in(new) == ["hub", "park"]


async def test_no_date_locks_a_node_out(grid, nursery):
    class Wrong(JustBooted):
        def __init__(self, year):
            super().__init__()
            self.system_us = lambda: (year - 1970) * 8766 * HOUR_US + self.since_boot_us()

    await nursery.start(daemon.serve, enrol(grid, "hub", "--role", "gateway"))
    began_us = JustBooted().system_us()
    for year in (1970, 2150):
        await nursery.start(daemon.serve, enrol(grid, str(year), no2=year), Wrong(year))
    await until(lambda: {1970, 2150} <= set(exported(grid / "warehouse.db").numbers("no2")))
    assert (abs(exported(grid / "warehouse.db").times_us - began_us) < 8 * 24 * HOUR_US).all()
