import pytest

from p2pgrid.agent import enrolment, keys
from p2pgrid.model.errors import UserError
from p2pgrid.model.nodes import Address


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
