"""Getting readings and results from a spool into the warehouse, exactly once.

- A reading is named by its node, stream and sequence number. The courier sends it until it has a
  receipt, and the warehouse's ledger skips any that it has, so repeats and loss are harmless.
- A receipt is sent only after the transaction has committed.
- On meeting a gateway, and now and then, a courier compares its spool with the ledger, so a
  warehouse that was replaced or put back refills.
"""

import hashlib
import itertools
from functools import partial

from p2pgrid.protocol.agenda import Agenda, Timer
from p2pgrid.protocol.links import Links
from p2pgrid.protocol.members import Member, Members
from p2pgrid.protocol.messages import Audit, Delivery, Ledger, Offer, Receipt, State
from p2pgrid.protocol.stores import Consignment, SpoolStore, Undelivered, WarehouseStore, offer_of

_RESULTS_PER_DELIVERY = 16
_PATIENCE_PROBES = 10
_MAX_PATIENCE_S = 600
_AUDIT_EVERY_S = 3600


class Courier:
    """The sending side. One request is in flight at a time, so a slow gateway slows its senders."""

    def __init__(
        self,
        agenda: Agenda,
        members: Members,
        links: Links,
        spool: SpoolStore,
        gather_s: float,
        interval_s: float,
    ) -> None:
        self._agenda = agenda
        self._members = members
        self._links = links
        self._spool = spool
        self._gather_s = gather_s
        self._patience_s = self._least_patience_s = _PATIENCE_PROBES * interval_s
        self._numbers = itertools.count()
        self._needs_audit = True
        self._has_backlog = False
        self._wanted: set[Offer] = set()
        self._request: Audit | Delivery | None = None
        self._timer: Timer | None = None
        self._is_using_spool = False
        self._has_news = False
        self.gateway: Member | None = None
        self.refusal: str | None = None
        members.listeners.append(self._member_changed)
        links.on_linked = self._linked
        agenda.after(0, self._proceed)
        agenda.after(_AUDIT_EVERY_S, self._audit_again)

    @property
    def is_idle(self) -> bool:
        """Everything in the spool is known to be in the warehouse."""
        return bool(self.gateway) and not (self._request or self._is_using_spool or self._timer)

    def nudge(self) -> None:
        """There is something new in the spool."""
        self._has_news = True
        if self.is_idle:
            self._proceed_after(self._gather_s)

    def _audit_again(self) -> None:
        self._needs_audit = True
        self.nudge()
        self._agenda.after(_AUDIT_EVERY_S, self._audit_again)

    def _linked(self, member: Member) -> None:
        """A request that went on an earlier link, or on a dial that failed, is lost."""
        if member is self.gateway and self._request:
            self._ask(self._request)

    def _proceed_after(self, delay_s: float) -> None:
        self._stop_waiting()
        self._timer = self._agenda.after(delay_s, self._proceed)

    def _stop_waiting(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._request = None

    def _member_changed(self, member: Member) -> None:
        if member.certificate.role == "gateway" and not self._is_usable(self.gateway):
            self._proceed_after(0)

    def _is_usable(self, gateway: Member | None) -> bool:
        return bool(gateway and gateway.is_live and self._members.by_name[gateway.name] is gateway)

    def _choose_gateway(self, after: Member | None) -> None:
        """Each node has its own order of gateways, which spreads the nodes over them."""
        me = self._members.me
        gateways = sorted(
            (
                m
                for m in self._members.by_name.values()
                if m.certificate.role == "gateway" and m.is_live
            ),
            key=lambda m: (
                m is not me,
                m.state is not State.ALIVE,
                hashlib.sha256(f"{me.name}/{m.name}".encode()).digest(),
            ),
        )
        turn = gateways.index(after) + 1 if after in gateways else 0
        chosen = gateways[turn % len(gateways)] if gateways else None
        if chosen is not self.gateway:
            if after is None:
                self._patience_s = self._least_patience_s
            self.gateway = self._links.kept = chosen
            self._needs_audit = True

    def _proceed(self) -> None:
        self._stop_waiting()
        if not self._is_usable(self.gateway):
            self._choose_gateway(None)
        if self._is_using_spool or self.gateway is None:
            return
        if self._needs_audit:
            self._ask(Audit(next(self._numbers)))
        else:
            self._is_using_spool, self._has_news = True, False
            job = partial(self._spool.undelivered, _RESULTS_PER_DELIVERY)
            self._agenda.work("spool", job, self._deliver)

    def _deliver(self, undelivered: Undelivered) -> None:
        self._is_using_spool = False
        batches, results, is_all = undelivered
        self._has_backlog = not is_all
        if batches or results:
            offers = [offer_of(result) for result in results]
            wanted = [result for result in results if offer_of(result) in self._wanted]
            self._ask(Delivery(next(self._numbers), batches, offers, wanted))
        else:
            self._rest()

    def _rest(self) -> None:
        if self._has_news or self._needs_audit:
            self._proceed_after(self._gather_s)

    def _ask(self, request: Audit | Delivery) -> None:
        self._stop_waiting()
        if self.gateway:
            self._request = request
            self._timer = self._agenda.after(self._patience_s, self._give_up)
            self._links.send(self.gateway, request)

    def _give_up(self) -> None:
        # On a very slow link, a fixed patience would run out before every receipt.
        self._patience_s = min(2 * self._patience_s, max(_MAX_PATIENCE_S, self._patience_s))
        self._choose_gateway(after=self.gateway)
        self._proceed()

    def receive(self, sender: Member, message: Receipt | Ledger) -> None:
        request = self._request
        if sender is not self.gateway or request is None or request.number != message.number:
            return
        taken_s = self._patience_s - (self._timer.at - self._agenda.now) if self._timer else 0
        self._patience_s = max(self._least_patience_s, 2 * taken_s)
        self._stop_waiting()
        if isinstance(message, Ledger):
            self._needs_audit, self._is_using_spool = False, True
            job = partial(self._spool.reconcile, message.streams)
            self._agenda.work("spool", job, self._reconciled)
        elif isinstance(request, Delivery):
            self._take_receipt(request, message)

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
        self._wanted = set(receipt.wanted)
        answers = zip(delivery.batches, receipt.refusals, strict=False)
        batches = [batch for batch, refusal in answers if refusal is None]
        stored = [offer for offer in delivery.offers if offer not in self._wanted]
        self._is_using_spool = True
        self._agenda.work(
            "spool", partial(self._spool.mark_delivered, batches, stored), self._marked
        )

    def _marked(self, _: None) -> None:
        self._is_using_spool = False
        if self.refusal:
            self._proceed_after(self._least_patience_s)
        elif self._has_backlog or self._wanted:
            self._proceed()
        else:
            self._rest()


class Intake:
    """The gateway's side. Deliveries that arrive during a commit share the next one."""

    def __init__(self, agenda: Agenda, links: Links, warehouse: WarehouseStore) -> None:
        self._agenda = agenda
        self._links = links
        self._warehouse = warehouse
        # One request per sender bounds the queue however slow the warehouse is.
        self._waiting: dict[Member, Delivery | Audit] = {}
        self._is_storing = False

    def receive(self, sender: Member, request: Delivery | Audit) -> None:
        self._waiting[sender] = request
        self._store_waiting()

    def _store_waiting(self) -> None:
        if self._waiting and not self._is_storing:
            requests, self._waiting, self._is_storing = self._waiting, {}, True
            self._agenda.work("warehouse", partial(self._serve, requests), self._served)

    def _serve(self, requests: dict[Member, Delivery | Audit]) -> dict[Member, Receipt | Ledger]:
        consignments = {
            sender: Consignment(sender.certificate, request)
            for sender, request in requests.items()
            if isinstance(request, Delivery)
        }
        receipts = self._warehouse.store(list(consignments.values())) if consignments else []
        replies: dict[Member, Receipt | Ledger] = dict(zip(consignments, receipts, strict=True))
        for sender, request in requests.items():
            if isinstance(request, Audit):
                replies[sender] = Ledger(request.number, self._warehouse.ledger(sender.name))
        return replies

    def _served(self, replies: dict[Member, Receipt | Ledger]) -> None:
        self._is_storing = False
        for sender, reply in replies.items():
            self._links.send(sender, reply)
        self._store_waiting()
