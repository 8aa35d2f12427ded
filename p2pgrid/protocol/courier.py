"""Getting readings and results from a spool to a gateway, until there is a receipt for each.

- A reading is named by its node, stream and sequence number. The warehouse's ledger skips any that
  it has, so repeats and loss on the way are harmless.
- One request is in flight at a time, so a slow gateway slows its senders.
- On meeting a gateway, when it has reconnected to its database, and now and then, the courier
  compares the spool with the ledger. So a warehouse that was replaced or put back refills.
"""

import itertools
from collections.abc import Callable
from functools import partial

from p2pgrid.model.rows import BATCH_BYTES
from p2pgrid.protocol import gateways
from p2pgrid.protocol.agenda import Agenda, Timer
from p2pgrid.protocol.members import Member, Members
from p2pgrid.protocol.messages import Audit, Delivery, Ledger, Offer, Receipt
from p2pgrid.protocol.overlay import Overlay
from p2pgrid.protocol.routes import Router
from p2pgrid.protocol.stores import SpoolStore, Undelivered, offer_of

_RESULTS_PER_DELIVERY = 16
_LEAST_BATCH_BYTES, _FIRST_BATCH_BYTES = 4096, 16_384
_PATIENCE_PROBES = 5
_MISSES_IF_LINKED = 3
_MAX_PATIENCE_S = 600
_AUDIT_EVERY_S = 3600


class Courier:
    def __init__(
        self,
        agenda: Agenda,
        members: Members,
        router: Router,
        overlay: Overlay,
        spool: SpoolStore,
        gather_s: float,
        interval_s: float,
    ) -> None:
        self._agenda = agenda
        self._members = members
        self._router = router
        self._overlay = overlay
        self._spool = spool
        self._gather_s = gather_s
        self._patience_s = self._least_patience_s = _PATIENCE_PROBES * interval_s
        self._numbers = itertools.count()
        # For each gateway, the run, warehouse and connection that its last audit was of.
        self._audited: dict[str, object] = {}
        self._interval_s = interval_s
        self._batch_bytes = _FIRST_BATCH_BYTES
        self._misses = 0
        self._asked_of: object = None
        self._asked_at = self._stuck_s = 0.0
        self._wanted: set[Offer] = set()
        self._request: Audit | Delivery | None = None
        self._timer: Timer | None = None
        self._is_using_spool = self._has_news = self._has_backlog = False
        self.gateway: Member | None = None
        self.refusal: str | None = None
        self.vitals: Callable[[], bytes] = bytes
        members.listeners.append(self._member_changed)
        router.on_rerouted.append(self.resend)
        agenda.after(_AUDIT_EVERY_S, self._audit_again)

    @property
    def is_idle(self) -> bool:
        """Everything in the spool is known to be in the warehouse."""
        return bool(self.gateway) and not (self._request or self._is_using_spool or self._timer)

    @property
    def has_given_up(self) -> bool:
        return self._misses > 0

    @property
    def is_answered(self) -> bool:
        return bool(self.gateway and self.gateway.name in self._audited and not self._misses)

    def nudge(self) -> None:
        """There is something new in the spool."""
        self._has_news = True
        if self.is_idle:
            self._proceed_after(self._gather_s)

    def resend(self, to: Member | None) -> None:
        if self.gateway and to is self.gateway and self._request:
            self._router.send(self.gateway, self._request)

    def audit_soon(self) -> None:
        self._audited = dict.fromkeys(self._audited)
        self._asked_of = None
        self.nudge()

    def _audit_again(self) -> None:
        self.audit_soon()
        self._agenda.after(_AUDIT_EVERY_S, self._audit_again)

    @property
    def _to_audit(self) -> object:
        load = self.gateway and self.gateway.record.load
        return load and (self.gateway, load.warehouse, load.epoch)

    @property
    def _needs_audit(self) -> bool:
        return bool(self.gateway and self._audited.get(self.gateway.name) != self._to_audit)

    def _resize(self, factor: float) -> None:
        """Probes queue behind a delivery, so a slow one would get us taken for dead."""
        self._batch_bytes = min(
            max(round(self._batch_bytes * factor), _LEAST_BATCH_BYTES), BATCH_BYTES
        )

    def _proceed_after(self, delay_s: float) -> None:
        self._stop_waiting()
        self._timer = self._agenda.after(delay_s, self._proceed)

    def _stop_waiting(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._request = None

    def _member_changed(self, member: Member) -> None:
        if member.role != "gateway":
            return
        options = gateways.by_preference(self._members)
        best = options[0] if options else None
        if self.gateway not in options or (
            best and self.gateway and gateways.is_healthy(best) > gateways.is_healthy(self.gateway)
        ):
            self._patience_s = self._least_patience_s
            self._use(best)
            self._proceed_after(0)
        elif self.is_idle and self._needs_audit:
            self._proceed_after(0)

    def _use(self, gateway: Member | None) -> None:
        self.gateway = gateway
        if self._members.me.is_fixed:
            self._overlay.kept["gateway"] = [gateway]

    def _proceed(self) -> None:
        self._stop_waiting()
        if self._is_using_spool or self.gateway is None:
            return
        if self._needs_audit:
            self._ask(Audit(next(self._numbers), self.vitals()))
        else:
            self._is_using_spool, self._has_news = True, False
            job = partial(self._spool.undelivered, _RESULTS_PER_DELIVERY, self._batch_bytes)
            self._agenda.work("spool", job, self._deliver)

    def _deliver(self, undelivered: Undelivered) -> None:
        self._is_using_spool = False
        batches, results, is_all = undelivered
        self._has_backlog = not is_all
        if batches or results:
            offers = [offer_of(result) for result in results]
            wanted = [result.public for result in results if offer_of(result) in self._wanted]
            shares = [(offer_of(r), r.shares) for r in results if r.depth and r.shares]
            sampled = self._spool.sampled
            self._ask(Delivery(next(self._numbers), batches, offers, wanted, sampled, shares))
        else:
            self._wanted.clear()
            self._rest(0)

    def _rest(self, at_least_s: float) -> None:
        if self._has_backlog or self._wanted or self._needs_audit:
            self._proceed_after(at_least_s)
        elif self._has_news:
            self._proceed_after(max(at_least_s, self._gather_s))

    def _ask(self, request: Audit | Delivery) -> None:
        self._stop_waiting()
        if self.gateway:
            self._request, self._asked_at, self._asked_of = (
                request,
                self._agenda.now,
                self._to_audit,
            )
            self._timer = self._agenda.after(self._patience_s, self._give_up)
            self._router.send(self.gateway, request)

    def _give_up(self) -> None:
        self._misses += 1
        self._resize(1 / 4)
        options = gateways.by_preference(self._members)
        # One that we are linked to is watched by probes, and a move costs a handshake and an audit.
        is_linked = self.gateway and self._router.route_to(self.gateway) == []
        if self.gateway in options and not (is_linked and self._misses % _MISSES_IF_LINKED):
            self._router.forget(self.gateway)
            turn = options.index(self.gateway) + 1
            self._use(options[turn % len(options)])
        # On a very slow link, a fixed patience would run out before every receipt.
        self._patience_s = min(1.5 * self._patience_s, max(_MAX_PATIENCE_S, self._patience_s))
        self._proceed()

    def receive(self, sender: Member, message: Receipt | Ledger) -> None:
        request = self._request
        if sender is not self.gateway or request is None or request.number != message.number:
            return
        if message.warehouse != gateways.grid_warehouse(self._members):
            return
        self._misses, taken_s = 0, self._agenda.now - self._asked_at
        self._patience_s = max(self._least_patience_s, 2 * taken_s)
        self._stop_waiting()
        self._is_using_spool = True
        if isinstance(message, Receipt) and isinstance(request, Delivery):
            # A busy warehouse holds a delivery for up to two commits, whatever the link.
            on_the_link_s = taken_s - 2 * message.wait_s
            if on_the_link_s > self._interval_s:
                self._resize(1 / 2)
            elif on_the_link_s < self._interval_s / 2 and self._has_backlog:
                self._resize(2)
            self._take_receipt(request, message)
        elif isinstance(message, Ledger):
            self._audited[sender.name] = self._asked_of
            job = partial(self._spool.reconcile, message.streams)
            self._agenda.work("spool", job, self._reconciled)
        else:
            self._reconciled(0)

    def _reconciled(self, missing: int) -> None:
        self._is_using_spool = False
        if missing:
            self._agenda.warning("the warehouse lacks readings: sending again", readings=missing)
        self._proceed()

    def _take_receipt(self, delivery: Delivery, receipt: Receipt) -> None:
        refusal = next(filter(None, receipt.refusals), None)
        if refusal and refusal != self.refusal:
            self._agenda.warning("delivery refused: readings wait here", reason=refusal)
        self.refusal = refusal
        self._has_backlog |= refusal is not None
        self._wanted = set(receipt.wanted) & set(delivery.offers)
        answers = zip(delivery.batches, receipt.refusals, strict=False)
        batches = [batch for batch, refusal in answers if refusal is None]
        stored = [offer for offer in delivery.offers if offer not in self._wanted]
        for gateway in gateways.usable(self._members):
            if gateway.name == receipt.move_to and gateways.is_healthy(gateway):
                self._agenda.info("moving to a less loaded gateway", gateway=gateway.name)
                self._use(gateway)
        is_stuck = refusal or any(offer_of(result) in self._wanted for result in delivery.results)
        # Most often another gateway holds a lock for a moment, so the first pauses are short.
        self._stuck_s = min(2 * self._stuck_s + 0.02, self._least_patience_s) if is_stuck else 0
        # A busy gateway asks for a wait so that batches grow, which a backlog's cannot.
        pause_s = max(self._stuck_s, 0 if self._has_backlog else receipt.wait_s)
        job = partial(self._spool.mark_delivered, batches, stored)
        self._agenda.work("spool", job, partial(self._marked, pause_s))

    def _marked(self, pause_s: float, _: None) -> None:
        self._is_using_spool = False
        self._rest(pause_s)
