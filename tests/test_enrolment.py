import re
import tarfile
import tomllib
from pathlib import Path

import pytest
from inline import be_impatient, command, document
from processes import started
from testbed import ask, eventually

from p2pgrid.agent import doctor, enrolment, keys
from p2pgrid.agent.sites import Site
from p2pgrid.fleet import bundles, site_list
from p2pgrid.model.errors import UserError
from p2pgrid.model.nodes import Address
from p2pgrid.spool.store import Spool


@pytest.fixture
def grid(tmp_path):
    enrolment.create_grid(tmp_path / "grid")
    return tmp_path / "grid"


def test_secrets_are_private_and_the_authority_stays_behind(grid):
    folder = enrolment.enrol(grid, "a", "static").folder
    for path in (grid / "authority.key", folder / "identity.key", folder):
        assert path.stat().st_mode & 0o077 == 0
    secret = (grid / "authority.key").read_bytes().split(b'"')[-2]
    assert not any(secret in path.read_bytes() for path in folder.iterdir())


def test_a_grid_is_on_loopback_until_a_node_has_an_address(grid):
    local = enrolment.enrol(grid, "local", "static")
    hub = enrolment.enrol(grid, "hub", "gateway", Address.parse("hub.example"))
    roaming = enrolment.enrol(grid, "roaming", "static")
    assert local.config.listen.startswith("127.0.0.1:")
    assert (hub.config.listen, hub.config.advertise) == ("0.0.0.0:7447", "hub.example:7447")
    assert hub.config.warehouse == "warehouse.db"
    assert roaming.config.listen.startswith("0.0.0.0:")
    assert roaming.config.seeds == [hub.seed]
    with pytest.raises(UserError, match="split the readings"):
        enrolment.enrol(grid, "second hub", "gateway")


@pytest.mark.parametrize("name", ["", "..", "../up", "a/b", ".hidden", "new\nline", "x" * 61, "A"])
def test_a_bad_or_taken_name_changes_nothing(grid, name):
    enrolment.enrol(grid, "a", "static")
    before = sorted(grid.rglob("*"))
    with pytest.raises(UserError, match=r"cannot name a node|already has a node"):
        enrolment.enrol(grid, name, "static")
    assert sorted(grid.rglob("*")) == before


def test_a_later_gateway_shares_the_first_ones_warehouse(grid):
    url = "postgresql://me:secret@db.example/air"
    enrolment.enrol(grid, "first", "gateway", Address.parse("a.example"), warehouse=url)
    assert enrolment.enrol(grid, "second", "gateway").config.warehouse == url
    assert "secret" not in (enrolment.enrol(grid, "a", "static").folder / "node.toml").read_text()
    with pytest.raises(UserError, match=r"already writes to postgresql://me@db\.example/air"):
        enrolment.enrol(grid, "third", "gateway", warehouse="own.db")


def test_a_gateway_behind_nat_is_not_given_a_rival_warehouse(grid):
    enrolment.enrol(grid, "door", "static", Address.parse("door.example"))
    enrolment.enrol(grid, "first", "gateway", is_behind_nat=True)
    with pytest.raises(UserError, match="split the readings"):
        enrolment.enrol(grid, "second", "gateway", Address.parse("b.example"))


def test_a_mobile_node_only_dials_out(grid):
    with pytest.raises(UserError, match="needs a static node or a gateway"):
        enrolment.enrol(grid, "bus", "mobile")
    stop = enrolment.enrol(grid, "stop", "static")
    bus = enrolment.enrol(grid, "bus", "mobile")
    assert (bus.config.listen, bus.config.seeds) == ("none", [stop.seed])
    assert enrolment.enrol(grid, "next", "static").config.seeds == [stop.seed]


def test_init_never_replaces_a_key_or_takes_over_a_folder(grid):
    secret = keys.read_authority(grid)
    with pytest.raises(UserError, match="is already a grid"):
        enrolment.create_grid(grid)
    with pytest.raises(UserError, match="is not an empty folder"):
        enrolment.create_grid(grid.parent)
    with pytest.raises(UserError, match="Make one with: p2pgrid init"):
        enrolment.enrol(grid.parent, "a", "static")
    assert keys.read_authority(grid) == secret


def test_an_identity_from_a_later_format_is_refused(grid):
    path = enrolment.enrol(grid, "a", "static").folder / "identity.key"
    path.write_text(path.read_text().replace('"version": 1', '"version": 2'))
    with pytest.raises(UserError, match="from a later p2pgrid"):
        keys.read_identity(path.parent)


SITES = """name,role,lat,lon,address,sensors,metered,minute means,notes
bus-25,mobile,,,,sps30 nmea,yes,yes,On the 25
007,static,51.5201,-0.0213,,"pms5003, bme280",no,,
Café corner,,51.5,-0.03,,sds011:/dev/ttyUSB1,,x,
hub,gateway,,,hub.example,,,,In the library
"""


def enrol_listed(grid, text, **defaults):
    path = grid.parent / "sites.csv"
    path.write_text(text, encoding="utf-8")
    return bundles.enrol(grid, site_list.read(path, Site("", **defaults), lambda _: None))


@pytest.mark.parametrize(
    "text",
    [
        SITES,
        "\ufeffOur sites, spring\r\n\r\n"
        "Site Name;Role;Latitude;Longitude;Host;Sensors;Metered;Minute_Means;Address\r\n"
        "bus-25;Mobile;;;;SPS30+NMEA;TRUE;Y;\r\n;;;;;;;;\r\n"
        "007;STATIC;51,5201;-0,0213;;pms5003 and bme280;FALSE;;1 High St\r\n"
        " Café corner ;;51,5;-0,03;;sds011:/dev/ttyUSB1;;1;2 Low Rd\r\n"
        "hub;Gateway;;;hub.example;;;;\r\n",
    ],
)
def test_a_spreadsheet_enrols_every_site_whatever_its_order(grid, text):
    nodes, _ = enrol_listed(grid, text, is_behind_nat=True, is_metered=True)
    hub, *others = nodes
    assert (hub.config.advertise, hub.config.metered) == ("hub.example:7447", False)
    assert all((n.config.listen, n.config.seeds) == ("none", [hub.seed]) for n in others)
    assert {
        node.certificate.name: (
            *(node.certificate.role, node.config.position),
            *(node.config.metered, node.config.minute_means),
            [sensor.driver for sensor in node.config.sensors],
        )
        for node in map(enrolment.read_node, (node.folder for node in others))
    } == {
        "bus-25": ("mobile", None, True, True, ["sps30", "nmea"]),
        "007": ("static", (51.5201, -0.0213), False, False, ["pms5003", "bme280"]),
        "Café corner": ("static", (51.5, -0.03), True, True, ["sds011"]),
    }


def test_a_bundle_is_private_and_holds_its_own_node_alone(grid, tmp_path):
    (tmp_path / "sites.csv").write_text(SITES, encoding="utf-8")
    listed = document("enrol", grid, "--sites", tmp_path / "sites.csv")["enrolled"]
    assert len(listed) == 4
    for node in listed:
        path = Path(node["bundle"], bundles.NODE_ARCHIVE)
        assert path.stat().st_mode & 0o077 == path.parent.stat().st_mode & 0o077 == 0
        with tarfile.open(path) as archive:
            assert archive.getnames() == ["grid.toml", "identity.key", "node.toml"]
            key = archive.extractfile("identity.key").read()
        assert key == Path(node["folder"], "identity.key").read_bytes()
    (grid / "nodes/007/sensor.py").write_text("")
    Spool(grid / "nodes/hub/spool.db").close()
    written = bundles.refresh(grid, [], print)
    with tarfile.open(written["007"] / bundles.NODE_ARCHIVE) as archive:
        assert "sensor.py" in archive.getnames() and "hub" not in written


def set_k(grid, k):
    path = grid / "grid.toml"
    path.write_text(re.sub(r"(?m)^k = .*", f"k = {k}", path.read_text()))


def k_in(path):
    if path.name == bundles.NODE_ARCHIVE:
        with tarfile.open(path) as archive:
            return tomllib.load(archive.extractfile("grid.toml"))["clouds"]["k"]
    return tomllib.loads((path / "grid.toml").read_text())["clouds"]["k"]


def test_an_edit_after_enrolment_is_named_and_reaches_the_nodes_that_have_not_run(
    grid, monkeypatch
):
    be_impatient(monkeypatch)
    hub, park = (enrolment.enrol(grid, name, "gateway").folder for name in ("hub", "park"))
    bundle = bundles.refresh(grid, ["park"], print)["park"] / bundles.NODE_ARCHIVE

    def warned(folder):
        return [
            found.detail for found in doctor._examine(folder, None) if found.check == "Settings"
        ]

    assert warned(park) == []
    set_k(grid, 5)
    assert "differs in [clouds]" in warned(park)[0]
    with started("run", hub):
        lines = eventually(lambda: ask(hub, "logs").get("lines"))
    assert any("config push" in line.get("problem", "") for line in lines)
    assert "add --offline" in command("config", "push", grid)[1]
    assert (k_in(park), k_in(bundle)) == (3, 3)
    copied = document("config", "push", grid, "--offline")
    assert copied == {"updated": ["park"], "bundles": ["park"], "have_run": ["hub"]}
    assert (k_in(hub), k_in(park), k_in(bundle), warned(park)) == (3, 5, 5, [])
    printed, _ = command("config", "push", grid, "--offline", "--set", "clouds.k=6")
    assert "they have run: hub" in printed
    assert (k_in(grid), k_in(park), k_in(bundle)) == (6, 6, 6)


def test_a_bundle_has_the_grids_current_settings_unless_those_are_wrong(grid):
    park = enrolment.enrol(grid, "park", "static").folder
    set_k(grid, 5)
    bundle = bundles.refresh(grid, [], print)["park"] / bundles.NODE_ARCHIVE
    set_k(grid, 0)
    for arguments in (["bundle", grid], ["config", "push", grid, "--offline"]):
        assert "clouds.k cannot be 0" in command(*arguments)[1]
    assert (k_in(park), k_in(bundle)) == (5, 5)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("HUB,static", "line 6: HUB is on line 5 too"),
        (",static", "line 6: the name is empty"),
        ("Checked in May", "line 6: 'Checked in May' stands alone"),
        ("../up,static", "line 6: '../up' cannot name a node"),
        ("a,lamp", "line 6: the role 'lamp' is not one of"),
        ("a,,51.5", "line 6: a position needs both"),
        ("a,,151.5,0", "line 6: lat must be in degrees"),
        ("a,,,,,pms9", "line 6: 'pms9' is not one of"),
        ("a,,,,,,maybe", "line 6: metered must be yes or no"),
        ("a,,,,hub.example", "line 6: hub already has the address"),
        ("a,mobile,,,a.example", "line 6: a mobile node only dials out"),
        ("a,gateway,,,a.example", "line 6: hub already writes to"),
        pytest.param("a,\n" * 5000, "over 5,000 sites", id="huge"),
    ],
)
def test_one_bad_row_enrols_nothing(grid, row, cause):
    before = sorted(grid.rglob("*"))
    with pytest.raises(UserError, match=cause):
        enrol_listed(grid, f"{SITES}{row}\n")
    assert sorted(grid.rglob("*")) == before


def test_a_misspelt_column_is_refused_and_streets_are_no_addresses(grid):
    with pytest.raises(UserError, match="If that is metered"):
        enrol_listed(grid, SITES.replace("metered", "meterd"))
    (node, _), _ = enrol_listed(grid, "device,site,address\npi-1,MY1,1 High St\npi-2,,2 Low Rd\n")
    assert (node.certificate.station, node.config.advertise) == ("MY1", None)


def test_a_disk_that_fails_halfway_leaves_nothing(grid):
    (grid / "bundles").mkdir()
    (grid / "bundles/bus-25").touch()
    before = sorted(grid.rglob("*"))
    with pytest.raises(FileExistsError):
        enrol_listed(grid, SITES)
    assert sorted(grid.rglob("*")) == before


def test_a_list_can_grow_but_not_reuse_a_name(grid):
    first, _ = enrol_listed(grid, SITES)
    (new,), known = enrol_listed(grid, f"{SITES}late,,51,0\n")
    assert (new.certificate.name, new.config.seeds, len(known)) == ("late", [first[0].seed], 4)
    assert all(enrolment.read_node(node.folder) == node for node in first)
    with pytest.raises(UserError, match=r"line 2: .* late, in another role or position"):
        enrol_listed(grid, "name,lat,lon\nlate,52,0\n")
