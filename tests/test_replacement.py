"""`replace` must not revoke a device that still holds readings."""

from types import SimpleNamespace

import pytest

from p2pgrid.fleet import listing, replacement
from p2pgrid.fleet.census import Device
from p2pgrid.model.errors import UserError
from p2pgrid.model.times import HOUR_US

NOW_US = 480_000 * HOUR_US


@pytest.mark.parametrize(
    "said",
    [
        listing.Said(clock="none", backlog=7),
        listing.Said(clock="ntp", backlog=7, time_us=NOW_US, waiting_since_us=NOW_US - HOUR_US),
    ],
)
def test_readings_that_are_undated_or_overdue_keep_a_device_its_key(said, monkeypatch):
    old = Device("park", bytes(32), "static", "park")
    monkeypatch.setattr(listing, "ask_vitals", lambda *_: {old.link_key: said})
    with pytest.raises(UserError, match="still has 7 readings to deliver"):
        replacement._check_can_go(SimpleNamespace(in_service=[], session=True), old, NOW_US)
