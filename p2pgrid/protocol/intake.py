"""A gateway's side of delivery: store, then send receipts, and say how it is coping.

Deliveries that arrive during a commit, or just after it, share the next one. One request per sender
is held, which bounds the queue however slow the warehouse is.
"""

from functools import partial

from msgspec.structs import replace

from p2pgrid.protocol.agenda import Agenda
from p2pgrid.protocol.balance import Balancer
from p2pgrid.protocol.members import Member, Members
from p2pgrid.protocol.messages import Audit, Delivery, Ledger, Load, Receipt, WarehouseId
from p2pgrid.protocol.orders import Dated, Orders
from p2pgrid.protocol.routes import Router
from p2pgrid.protocol.stores import Consignment, SpoolStore, WarehouseStore

# Times here count probe intervals.
_REVIEW_EVERY = 1
_STALLED_AFTER = 3
# Shares of the time spent in the warehouse.
_SLOW, _HOT = 0.5, 0.85
_MAX_WAIT_S = 10
# A hot gateway gives up capacity fast and takes it back slowly, or streams would flap.
_COOLING, _RECOVERY, _LEAST_FITNESS = 0.9, 0.002, 0.25
_WORTH_TELLING = 0.03
# A commit costs as much as a thousand readings, so smaller ones are kept this far apart.
_WORTH_A_COMMIT, _COMMIT_GAP_S = 1000, 0.1

_Requests = dict[Member, Delivery | Audit]
_Replies = dict[Member, Receipt | Ledger]


class Intake:
    def __init__(
        self,
        agenda: Agenda,
        members: Members,
        router: Router,
        warehouse: WarehouseStore,
        spool: SpoolStore,
        orders: Orders,
        capacity: float,
        interval_s: float,
    ) -> None:
        self._agenda = agenda
        self._members = members
        self._router = router
        self._warehouse = warehouse
        self._capacity = capacity
        self._interval_s = interval_s
        self.balancer = Balancer(agenda, members, interval_s)
        self._waiting: _Requests = {}
        self._readings_waiting = 0
        self._is_resting = False
        self._spool = spool
        # Until its database answers, a gateway still names it. Otherwise the grid would forget
        # its warehouse, and a gateway with a wrong one would get the readings.
        self._connection = (spool.warehouse, 0) if spool.warehouse else None
        self._was_slow = True
        self._job_started_at: float | None = None
        self._worked_s = 0.0
        self._reviewed_at = self._told_at = agenda.now
        self._fitness = 1.0
        self.busy_share = 0.0
        self._book = orders.book
        self._deployments = self._book.deployments()
        # Only jobs touch this: the connection, and the deployments that it has been given.
        self._deployed: object = None
        self.misplaced: list[str] = []
        orders.listeners.append(self._orders_changed)
        self.is_open = True
        self._publish()
        agenda.after(0, self._review)

    def _orders_changed(self) -> None:
        self._deployments = self._book.deployments()
        self._start_job()

    def receive(self, sender: Member, request: Delivery | Audit) -> None:
        if not self.is_open:
            return
        self._waiting[sender] = request
        if isinstance(request, Delivery):
            self.balancer.measure(sender, request.sampled)
            self._readings_waiting += sum(batch.end - batch.first for batch in request.batches)
        self._start_if_worth_it()

    def _start_if_worth_it(self) -> None:
        if self._waiting and (not self._is_resting or self._readings_waiting >= _WORTH_A_COMMIT):
            self._start_job()

    def _rested(self) -> None:
        self._is_resting = False
        self._start_if_worth_it()

    def _start_job(self) -> None:
        if self._job_started_at is None:
            requests, self._waiting, self._job_started_at = self._waiting, {}, self._agenda.now
            self._readings_waiting = 0
            if requests and not self._is_resting:
                gap_s = _COMMIT_GAP_S * min(self._interval_s, 1)
                self._is_resting = True
                self._agenda.after(gap_s, self._rested)
            job = partial(self._serve, requests, self._deployments)
            self._agenda.work("warehouse", job, self._served)

    def _serve(
        self, requests: _Requests, deployments: list[Dated]
    ) -> tuple[tuple[WarehouseId, int], _Replies]:
        connection = warehouse, _ = self._warehouse.identify()
        # A new connection may find the warehouse put back to an older copy.
        if deployments and self._deployed != (connection, deployments):
            self.misplaced = self._warehouse.deploy(deployments)
            self._deployed = connection, deployments
        deliveries = {
            m: request for m, request in requests.items() if isinstance(request, Delivery)
        }
        consignments = [
            Consignment(m.certificate, delivery, m.record.position)
            for m, delivery in deliveries.items()
        ]
        stored = self._warehouse.store(consignments) if consignments else []
        replies: _Replies = {
            sender: Receipt(delivery.number, *outcome, warehouse)
            for (sender, delivery), outcome in zip(deliveries.items(), stored, strict=True)
        }
        audits = {m: request for m, request in requests.items() if isinstance(request, Audit)}
        if vitals := [(m.certificate, audit.vitals) for m, audit in audits.items() if audit.vitals]:
            self._warehouse.note(vitals)
        for sender, audit in audits.items():
            replies[sender] = Ledger(audit.number, self._warehouse.ledger(sender.name), warehouse)
        return connection, replies

    def _served(self, outcome: tuple[tuple[WarehouseId, int], _Replies]) -> None:
        now, started_at, self._job_started_at = self._agenda.now, self._job_started_at or 0, None
        was_slow, self._was_slow = (
            self._was_slow,
            now - started_at > _STALLED_AFTER * self._interval_s,
        )
        self._worked_s += now - max(started_at, self._reviewed_at)
        is_new_connection = outcome[0] != self._connection
        self._connection, replies = outcome
        if is_new_connection:
            keep = partial(self._spool.keep_warehouse, self._connection[0])
            self._agenda.work("spool", keep, lambda _: None)
        if is_new_connection or was_slow:
            self._publish()
        # Waiting makes senders' batches larger and fewer, which is what a slow database wants.
        wait_s = min(now - started_at, _MAX_WAIT_S) if self.busy_share > _SLOW else 0.0
        for sender, reply in replies.items():
            if isinstance(reply, Receipt):
                reply = replace(reply, wait_s=wait_s, move_to=self.balancer.take_move(sender))
            self._router.send(sender, reply)
        self._start_if_worth_it()

    def _review(self) -> None:
        now = self._agenda.now
        if self._job_started_at is not None:
            self._worked_s += now - max(self._job_started_at, self._reviewed_at)
        if now > self._reviewed_at:
            self.busy_share += 0.3 * (self._worked_s / (now - self._reviewed_at) - self.busy_share)
        self._worked_s, self._reviewed_at = 0.0, now
        is_hot = self.busy_share > _HOT and not self._is_stalled
        fitness = self._fitness * _COOLING if is_hot else self._fitness + _RECOVERY
        self._fitness = min(max(fitness, _LEAST_FITNESS), 1)
        self.balancer.review()
        self._publish()
        self._start_job()  # With nothing waiting, this still checks the warehouse.
        self._agenda.after(_REVIEW_EVERY * self._interval_s, self._review)

    @property
    def _is_stalled(self) -> bool:
        started_at, limit_s = self._job_started_at, _STALLED_AFTER * self._interval_s
        return self._was_slow or (
            started_at is not None and self._agenda.now - started_at > limit_s
        )

    def _publish(self) -> None:
        """Every node hears each change, so small ones are kept back."""
        if self._connection is None:
            return
        rates, told = self.balancer.rates, self._members.me.record.load
        load = Load(
            *self._connection,
            capacity=self._capacity * self._fitness,
            rows_per_s=float(sum(rates.values())),
            streams=len(rates),
            is_settling=self.balancer.is_settling,
            is_stalled=self._is_stalled,
        )
        # A lone gateway's rate matters to nobody but a reader of `status`.
        worth_telling = _WORTH_TELLING if len(self._members.current("gateway")) > 1 else 0.25
        is_due = self._agenda.now >= self._told_at + self.balancer.telling_gap_s
        if (
            told is None
            or (load.warehouse, load.epoch, load.is_stalled)
            != (told.warehouse, told.epoch, told.is_stalled)
            or (is_due and _has_moved(told, load, worth_telling))
        ):
            self._told_at = self._agenda.now
            self._members.announce(load=load)


def _has_moved(told: Load, load: Load, share: float) -> bool:
    return (
        (load.streams, load.is_settling) != (told.streams, told.is_settling)
        or abs(load.capacity - told.capacity) > share * told.capacity
        or abs(load.rows_per_s - told.rows_per_s) > share * max(told.rows_per_s, 1)
    )
