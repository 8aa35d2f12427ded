"""The operator's side of settings: `config push` and `config pull`."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec

from p2pgrid.agent import books, enrolment, keys, paths, pushable
from p2pgrid.agent.config import NodeConfig, check_together
from p2pgrid.agent.pushable import Push, Scope, Settings
from p2pgrid.files import toml
from p2pgrid.files.atomic import write_durably
from p2pgrid.fleet import bundles, listing, operator
from p2pgrid.fleet.census import Census, Device
from p2pgrid.model.errors import UserError, some
from p2pgrid.model.settings import GridSettings
from p2pgrid.net.control import Document
from p2pgrid.protocol.identity import Signed
from p2pgrid.protocol.orders import MAX_ORDER_BYTES, Book
from p2pgrid.sensors import calibrations

FAILED = "undone", "refused"
_SETTLED = "applied", *FAILED
_FIRST_PAUSE_S, _MAX_PAUSE_S = 0.5, 4


class Request(NamedTuple):
    # With no names, and not all nodes, it is the grid's settings that are pushed.
    names: list[str]
    is_for_all_nodes: bool
    assignments: list[str]
    trial_s: float
    wait_s: float
    is_forced: bool


class _Draft(NamedTuple):
    subject: str
    # None for a node that was enrolled after this copy of the folder was made.
    path: Path | None
    own: Settings
    new: Settings


def push(grid: Path, request: Request, tell: Callable[[str], None]) -> Document:
    """Nothing is written or sent unless all of it is valid, and the grid has answered."""
    authority = keys.read_authority(grid)
    settings = toml.load(grid / paths.GRID_SETTINGS, GridSettings)
    scope: Scope = "node" if request.names or request.is_for_all_nodes else "grid"
    if scope == "grid":
        new = _for_grid(grid, settings, request.assignments)
        drafts = [_Draft("grid", grid / paths.GRID_SETTINGS, settings, new)]
    with operator.attempt(grid) as session:
        if isinstance(session, operator.UnreachedError):
            advice = ". If none has run yet, add --offline" if scope == "grid" else ""
            raise UserError(f"{session}, so nothing has changed{advice}")
        census = Census(grid, session)
        targets = census.in_service
        if scope == "node":
            targets = _chosen(census, request, tell)
            drafts = [_for_node(census, session, node, settings, request) for node in targets]
        ours = books.read(grid, census.book.authority_key)
        orders = [_sign(draft, ours, census.book, request, authority) for draft in drafts]
        texts = {d.path: pushable.rendered(d.new) for d in drafts if d.path and d.new != d.own}
        before = {path: path.read_bytes() for path in texts}
        for path, text in texts.items():
            pushable.rewrite(path, text)
        books.add(grid, census.book.authority_key, orders)
        for signed in orders:
            census.book.take(signed)
        session.issue(orders)
        nodes = _follow(census, session, scope, targets, request.wait_s, tell)
    # What the nodes would not keep must not go into the next push, or to a node enrolled later.
    for draft, fates in zip(
        drafts, [nodes] if scope == "grid" else zip(nodes, strict=True), strict=True
    ):
        states = {fate["state"] for fate in fates}
        if draft.path and draft.path in before and "applied" not in states and states & {*FAILED}:
            write_durably(draft.path, before[draft.path])
    if any(node["state"] == "applied" for node in nodes) and scope == "grid":
        enrolment.copy_settings(grid, paths.node_folders(grid))
    order = census.book.order("grid") if scope == "grid" else None
    kept = (pushable.device_only(draft.new).get("sensors", []) for draft in drafts)
    return {
        "scope": scope,
        "version": order.version if order else None,
        "nodes": nodes,
        "not_sent": sorted({sensor["driver"] for sensors in kept for sensor in sensors}),
    }


def push_offline(grid: Path, assignments: list[str], tell: Callable[[str], None]) -> Document:
    """Sends nothing: the grid's settings go to the folders and bundles that have yet to run."""
    nodes = [node for node in enrolment.enrolled(grid) if node.is_a_node]
    settings = toml.load(path := grid / paths.GRID_SETTINGS, GridSettings)
    if (new := _for_grid(grid, settings, assignments)) != settings:
        pushable.rewrite(path, pushable.rendered(new))
    copies = set(enrolment.copy_settings(grid, paths.node_folders(grid)))
    unused = [node for node in nodes if node.folder in copies]
    if bundled := [n.folder.name for n in unused if bundles.place_of(grid, n).exists()]:
        bundles.refresh(grid, bundled, tell)
    return {
        "updated": [node.folder.name for node in unused],
        "bundles": bundled,
        "have_run": [node.folder.name for node in nodes if node.folder not in copies],
    }


def _for_grid(grid: Path, settings: GridSettings, assignments: list[str]) -> GridSettings:
    new = pushable.assigned(settings, assignments)
    for node in enrolment.enrolled(grid):
        with _blaming(node.certificate.name):
            check_together(node.config, new, node.certificate.role)
    return new


def _chosen(census: Census, request: Request, tell: Callable[[str], None]) -> list[Device]:
    chosen = {name: census.named(name) for name in request.names}
    for node in census.in_service if request.is_for_all_nodes else ():
        if node.role != "gateway" and (node.enrolled or (node.is_live and request.assignments)):
            chosen[node.name] = node
        elif node.role != "gateway":
            tell(
                f"{node.name} is left out: it has no folder here, so it must be up, and --set used"
            )
    return list(chosen.values())


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{name}: {error}") from error


def _for_node(
    census: Census,
    session: operator.Session,
    node: Device,
    settings: GridSettings,
    request: Request,
) -> _Draft:
    with _blaming(node.name):
        if node.is_revoked or node.role == "operator":
            raise UserError("a revoked node or an operator takes no settings")
        own: Settings
        if node.enrolled:
            own, path = node.enrolled.config, node.enrolled.folder / paths.NODE_CONFIG
        elif node.is_live and request.assignments:
            own, path = pushable.overlay(NodeConfig(), session.ask(node.name, "settings"))[0], None
        else:
            raise UserError(
                f"it has no folder in {census.folder}, so it must be up, and --set used"
            )
        new = pushable.assigned(own, request.assignments)
        assert isinstance(new, NodeConfig)
        check_together(new, settings, "mobile" if node.role == "mobile" else "static")
        _check_ways_in(census, node, new)
    return _Draft(pushable.subject_of("node", node.link_key), path, own, new)


def _check_ways_in(census: Census, node: Device, config: NodeConfig) -> None:
    if config.listen_address is None and not config.seeds:
        raise UserError('with listen = "none" and no seeds, it could never join')
    if config.listen_address and node.role == "mobile":
        raise UserError('a mobile node only dials out, so it must have listen = "none"')
    owners = [census.devices.get(seed.contact.link_key) for seed in config.seeds]
    for seed, owner in zip(config.seeds, owners, strict=True):
        if owner is None or owner.role in ("mobile", "operator"):
            raise UserError(f"the seed {seed.address} has no static node's or gateway's key")
    if owners and all(owner and owner.is_revoked for owner in owners):
        raise UserError("all of its seeds are revoked")


def _sign(draft: _Draft, ours: Book, theirs: Book, request: Request, authority: bytes) -> Signed:
    last, known = theirs.order(draft.subject), ours.order(draft.subject)
    before = Push.of(last).values if last else {}
    is_behind = last != known and draft.path and pushable.overlay(draft.own, before).changed
    if last and is_behind and not request.is_forced:
        raise UserError(
            f"the grid has version {last.version} of {draft.path}, which this folder has not seen, "
            "and a push would undo it. Take it with `p2pgrid config pull`, or add --force"
        )
    values = pushable.values_of(draft.new)
    # Sensors are often added on the device alone, so a file that has none says nothing of them.
    if values.get("sensors") == [] and not (before.get("sensors") or request.is_forced):
        del values["sensors"]
    beside = draft.path.with_name(calibrations.FILE_NAME) if draft.path else None
    dated = calibrations.read(beside) if beside and draft.subject != "grid" else []
    body = Push(values, request.trial_s, request.is_forced, dated)
    if len(msgspec.json.encode(body)) > MAX_ORDER_BYTES:
        raise UserError(f"the settings are over {MAX_ORDER_BYTES >> 10} KiB, too large to push")
    return books.next_order(theirs, draft.subject, body, authority)


def _follow(
    census: Census,
    session: operator.Session,
    scope: Scope,
    targets: list[Device],
    wait_s: float,
    tell: Callable[[str], None],
) -> list[Document]:
    """Until each node that was up has settled, or the time is over."""
    orders = {
        d.link_key: census.book.order(pushable.subject_of(scope, d.link_key)) for d in targets
    }
    standings = {key: listing.standing(order, None) for key, order in orders.items()}
    awaited, told = [device for device in targets if device.is_live], 0
    deadline, pause_s = time.monotonic() + wait_s, _FIRST_PAUSE_S
    while True:
        # Even if no node is awaited, the order needs a moment to leave.
        time.sleep(pause_s)
        for key, said in listing.ask_vitals(session, awaited).items():
            standings[key] = listing.standing(orders[key], said.settings.get(scope))
        awaited = [d for d in awaited if standings[d.link_key]["state"] not in _SETTLED]
        if not awaited or time.monotonic() >= deadline:
            return [{"name": device.name, **standings[device.link_key]} for device in targets]
        if len(awaited) != told:
            told = len(awaited)
            tell(f"Waiting for {some([device.name for device in awaited], 5)}")
        pause_s = min(1.2 * pause_s, _MAX_PAUSE_S)


def pull(grid: Path) -> Document:
    """Brings the folder's files up to the orders that it has not seen."""
    keys.read_authority(grid)
    with operator.session(grid) as session:
        census = Census(grid, session)
        # A node that has undone its latest order is the one to say what it runs with.
        said = listing.ask_vitals(session, census.in_service)
        unhappy = [
            device
            for device in census.in_service
            if device.link_key in said
            and said[device.link_key].settings.get("node", listing.Applied()).state in FAILED
        ]
        answers = session.ask_each((device.name for device in unhappy), "settings")
    running = {pushable.subject_of("node", d.link_key): answers.get(d.name) for d in unhappy}
    ours = books.read(grid, census.book.authority_key)
    files: dict[str, tuple[Path, Settings]] = {
        pushable.subject_of("node", d.link_key): (n.folder / paths.NODE_CONFIG, n.config)
        for d in census.in_service
        if (n := d.enrolled)
    }
    path = grid / paths.GRID_SETTINGS
    files["grid"] = path, toml.load(path, GridSettings)
    updated = []
    taken: list[Signed] = []
    for subject, held in census.book.held.items():
        if subject in files and held.order != ours.order(subject):
            path, own = files[subject]
            with _blaming(str(path)):
                new, changed, ignored = pushable.overlay(
                    own, running.get(subject) or Push.of(held.order).values
                )
                if ignored:
                    raise UserError(f"the grid has the setting {ignored[0]}: upgrade p2pgrid here")
            if changed:
                pushable.rewrite(path, pushable.rendered(new))
                updated.append(
                    {"file": str(path), "version": held.order.version, "changed": changed}
                )
        taken.append(held.signed)
    books.add(grid, census.book.authority_key, taken)
    if any(one["file"] == str(grid / paths.GRID_SETTINGS) for one in updated):
        enrolment.copy_settings(grid, paths.node_folders(grid))
    unfiled = [device.name for device in census.in_service if not device.enrolled]
    return {"updated": updated, "without_folder": unfiled}
