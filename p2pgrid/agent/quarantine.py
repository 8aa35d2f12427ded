"""A restored gateway's wait for the revocations that were made after its backup.

Nodes tell their lists as they link, but a stolen one could be the first to link. So the gateway
takes no readings until it has met most of the grid, or all have had the time to dial it.
"""

import contextlib
from pathlib import Path

import structlog
import trio

from p2pgrid.agent import revocations
from p2pgrid.model.settings import GridSettings
from p2pgrid.protocol.node import Node

# In a gateway's folder. It holds the number of other nodes that the backup knew.
MARK = "restored"
# Longer than a node's greatest pause between dials to a lost member or a seed.
_WAIT_PROBES = 40


async def serve(node: Node, folder: Path, settings: GridSettings) -> None:
    mark = folder / MARK
    if not (node.intake and mark.exists()):
        return
    node.intake.is_open = False
    log = structlog.get_logger()
    log.info("restored: taking no readings until nodes have told of revocations")
    text, interval_s = mark.read_bytes().strip(), settings.gossip.probe_interval_s
    others = int(text) if text.isdigit() else float("inf")
    known = set(node.members.revoked.values())
    met: set[str] = set()
    waited = 0
    while others and 2 * len(met) <= others and waited < _WAIT_PROBES:
        met |= {member.name for member in node.links.neighbours if member.role != "operator"}
        waited += bool(met)
        await trio.sleep(interval_s)
    node.intake.is_open = True
    for name in revocations.names_of(set(node.members.revoked.values()) - known):
        log.warning("revoked since the backup, so it cannot refill the warehouse", name=name)
    while len(node.kept_revocations) < len(node.members.revoked):
        await trio.sleep(interval_s)
    with contextlib.suppress(OSError):  # Then it only waits again at its next start.
        mark.unlink()
