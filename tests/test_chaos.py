"""The short version of each scenario in scripts/chaos.py, which holds the assertions."""

import os
import shutil

import chaos
import pytest
import testbed
from conftest import need


@pytest.mark.parametrize("scenario", chaos.SCENARIOS)
def test_a_real_grid_survives(scenario):
    if scenario in ("kills", "restore"):
        need(testbed.postgres_programs(), "install PostgreSQL's server programs")
    elif scenario not in ("outage", "balance"):
        has_tools = all(map(shutil.which, ["unshare", "nsenter", "ip", "nft"]))
        need(os.geteuid() == 0 and has_tools, "namespaces need root, iproute2 and nftables")
    assert chaos.run(scenario, short=True)
