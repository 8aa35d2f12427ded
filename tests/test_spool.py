import os
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule
from simnet import START_US, rows_of

from p2pgrid.model.errors import MalformedError
from p2pgrid.model.rows import BATCH_BYTES, BATCH_ROWS, Rows
from p2pgrid.model.times import SECOND_US
from p2pgrid.spool import file
from p2pgrid.spool.quota import Quota
from p2pgrid.spool.salvage import SYMPTOMS
from p2pgrid.spool.store import Spool

STREAM = bytes(8)


def fill(spool, parts, first=0, size=100):
    """A chunk for each part. no2 numbers the readings, and pm10 is noise that does not compress."""
    for start in range(first, first + parts * size, size):
        noise = np.random.default_rng(start).random(size)
        values = np.column_stack([np.arange(start, start + size), noise])
        spool.append(STREAM, rows_of(values, START_US + start * SECOND_US))
        spool.make_chunks()


def sample(spool, seconds):
    for second in seconds:
        spool.append(STREAM, rows_of([second, 0], START_US + second * SECOND_US))


def drain(spool):
    sent = []
    while batches := spool.undelivered(1).batches:
        sent += [Rows.unpack(batch.rows) for batch in batches]
        spool.mark_delivered(batches, [])
    return Rows.join(sent)


class SpoolAndLedger(RuleBasedStateMachine):
    """Whatever happens, a reading is in the ledger or waits in the spool, under one name."""

    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.spool = Spool(Path(self.folder.name, "spool.db"))
        self.count, self.ledger, self.names, self.in_flight = 0, {}, {}, []

    def next_rows(self, size):
        self.count += size
        return rows_of([[n, 0] for n in range(self.count - size, self.count)], self.count)

    @rule(stream=st.sampled_from([b"a" * 8, b"b" * 8]), size=st.sampled_from([1, 2, 50, 5000]))
    def append(self, stream, size):
        self.spool.append(stream, self.next_rows(size))

    @rule(boot=st.sampled_from(["this", "earlier"]), size=st.integers(1, 3))
    def hold(self, boot, size):
        self.spool.hold(boot.encode().ljust(8), self.next_rows(size), boot, START_US)

    @rule(boot_time_us=st.sampled_from([None, START_US]))
    def date(self, boot_time_us):
        self.spool.date_some("this", boot_time_us)

    @rule()
    def make_chunks(self):
        self.spool.make_chunks()

    @rule(batch_bytes=st.sampled_from([1, 500, BATCH_BYTES]), is_answered=st.booleans())
    def deliver(self, batch_bytes, is_answered):
        self.in_flight = batches = self.spool.undelivered(1, batch_bytes).batches
        assert len(batches) <= 2 and bool(batches) == bool(self.spool.backlog)
        for batch in batches:
            values = Rows.unpack(batch.rows).numbers("no2").tolist()
            for seq, value in zip(range(batch.first, batch.end), values, strict=True):
                assert self.names.setdefault(value, (batch.stream, seq)) == (batch.stream, seq)
                self.ledger[batch.stream, seq] = value
        if is_answered:
            self.take_receipt()

    @rule()
    def take_receipt(self):
        self.spool.mark_delivered(self.in_flight, [])

    @rule(keep=st.integers(0, 6000))
    def put_the_warehouse_back(self, keep):
        self.ledger = dict(list(self.ledger.items())[:keep])
        ranges, self.in_flight = {}, []
        for stream, seq in sorted(self.ledger):
            spans = ranges.setdefault(stream, [])
            spans.append((spans.pop()[0] if spans and spans[-1][1] == seq else seq, seq + 1))
        self.spool.reconcile(ranges)

    @rule()
    def restart(self):
        counts = self.spool.sampled, self.spool.backlog, self.spool.undated
        self.spool.close()
        self.spool = Spool(Path(self.folder.name, "spool.db"))
        assert (self.spool.sampled, self.spool.backlog, self.spool.undated) == counts

    @rule()
    def crash(self):
        self.spool._db.close()
        self.spool = Spool(Path(self.folder.name, "spool.db"))

    @invariant()
    def nothing_is_forgotten(self):
        assert self.spool.sampled == self.count
        assert len(self.ledger) + self.spool.backlog + self.spool.undated >= self.count

    def teardown(self):
        self.date(START_US)
        while self.spool.backlog:
            self.deliver(BATCH_BYTES, is_answered=True)
        self.spool.close()
        self.folder.cleanup()
        assert sorted(self.ledger.values()) == list(range(self.count))


TestSpoolAndLedger = SpoolAndLedger.TestCase
TestSpoolAndLedger.settings = settings(max_examples=30, stateful_step_count=30)


def test_held_readings_are_dated_or_else_flagged(tmp_path):
    with closing(Spool(tmp_path / "spool.db")) as spool:
        spool.hold(b"before  ", rows_of([1, 0], 5), "an earlier boot", guess_us=1000)
        spool.hold(b"now     ", rows_of([2, 0], 7), "this boot", guess_us=2000)
        assert not spool.undelivered(1).batches
        flagged = spool.date_some("this boot", None)
        assert (flagged.times_us.tolist(), flagged.numbers("undated").tolist()) == ([1005], [1])
        assert not spool.date_some("this boot", None)
        dated = spool.date_some("this boot", START_US)
        assert (dated.times_us.tolist(), list(dated.columns)) == ([START_US + 7], ["no2", "pm10"])
        assert len(drain(spool)) == 2


def test_a_reading_costs_the_card_about_one_small_page_and_its_receipt_nothing(tmp_path):
    with closing(Spool(tmp_path / "spool.db")) as spool:
        sample(spool, range(300))
        spool._db.executescript("PRAGMA wal_checkpoint(TRUNCATE); PRAGMA wal_autocheckpoint = 0")
        for second in range(300, 812):
            sample(spool, [second])
            drain(spool)
        assert (tmp_path / "spool.db-wal").stat().st_size < 512 * 700


def test_a_backlog_of_single_readings_is_small_and_goes_in_full_batches(tmp_path):
    with closing(Spool(tmp_path / "spool.db")) as spool:
        sample(spool, range(5000))
        oldest, newest = spool.undelivered(1).batches
        assert (oldest.first, oldest.end, newest.end) == (0, 4096, 5000)
        assert spool.waiting_since_us() == START_US
        assert spool.latest_rows(2 * SECOND_US).numbers("no2").tolist() == [4998, 4999]
        assert sorted(drain(spool).numbers("no2")) == list(range(5000))
    assert (tmp_path / "spool.db").stat().st_size < 5000 * 24


def test_a_receipt_counts_for_just_its_readings_when_they_have_since_joined_a_chunk():
    spool = Spool(None)
    sample(spool, range(255))
    sent = spool.undelivered(1).batches
    sample(spool, range(255, 258))
    spool.mark_delivered(sent, [])
    assert spool.waiting_since_us() == START_US + 255 * SECOND_US
    assert sorted(drain(spool).numbers("no2")) == [255, 256, 257]


def test_a_slow_link_gets_small_batches_of_a_chunk():
    spool = Spool(None)
    sample(spool, range(300))
    oldest, newest = spool.undelivered(1, batch_bytes=240).batches
    assert [(batch.first, batch.end) for batch in (oldest, newest)] == [(0, 10), (256, 266)]


def test_at_its_quota_a_spool_drops_the_delivered_first_counts_the_rest_and_recovers(tmp_path):
    with closing(Spool(tmp_path / "scales.db")) as spool:
        fill(spool, 150)
    quota_bytes = (tmp_path / "scales.db").stat().st_size
    with closing(Spool(tmp_path / "spool.db", Quota(quota_bytes, needed_for_us=0))) as spool:
        fill(spool, 100)
        drain(spool)
        fill(spool, 100, first=10_000)
        assert (spool.losses, spool.backlog) == ({}, 10_000)
        assert len(spool.times_since(0)) < 20_000
        fill(spool, 300, first=20_000)
        lost = spool.losses["quota"]
        assert lost + spool.backlog == 40_000
        assert sorted(drain(spool).numbers("no2")) == list(range(10_000 + lost, 50_000))
        fill(spool, 100, first=50_000)
        assert (spool.losses, len(drain(spool))) == ({"quota": lost}, 10_000)
    assert (tmp_path / "spool.db").stat().st_size < 1.1 * quota_bytes
    with closing(Spool(tmp_path / "spool.db")) as spool:
        assert (spool.sampled, spool.losses) == (60_000, {"quota": lost})


def test_readings_are_not_counted_as_lost_by_a_write_that_failed(tmp_path):
    with closing(Spool(tmp_path / "spool.db")) as spool:
        fill(spool, 3)
        sample(spool, [300])
        spool._quota = Quota(1, needed_for_us=0)
        spool._db.execute(
            "CREATE TEMP TRIGGER fails BEFORE INSERT ON chunks BEGIN SELECT RAISE(FAIL, ''); END"
        )
        with pytest.raises(SYMPTOMS):
            spool.make_chunks()
        assert (spool.losses, spool.backlog, len(drain(spool))) == ({}, 301, 301)


def test_a_column_of_text_longer_than_a_batch_is_refused_before_it_takes_memory():
    count = BATCH_ROWS + 1
    with pytest.raises(MalformedError, match="length <="):
        Rows.unpack(Rows(np.arange(count), {"note": np.full(count, "ab", object)}).pack())


def test_the_quota_spares_the_rows_that_a_window_still_needs(tmp_path):
    with closing(Spool(tmp_path / "spool.db", Quota(1, needed_for_us=50 * SECOND_US))) as spool:
        for second in range(200):
            fill(spool, 1, second, size=1)
            drain(spool)
        assert (len(spool.times_since(0)), spool.losses) == (52, {})


def test_a_reading_dated_far_ahead_does_not_lift_the_quota(tmp_path):
    with closing(Spool(tmp_path / "spool.db", Quota(1, needed_for_us=SECOND_US))) as spool:
        fill(spool, 1, 10**8, size=1)
        fill(spool, 5)
        assert spool.losses == {"quota": 400}


def test_a_spool_syncs_once_and_only_when_it_has_changed(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(
        file, "_sync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino)
    )
    with closing(Spool(tmp_path / "spool.db")) as spool:
        fill(spool, 5)
        for _ in range(3):
            spool.sync()
        assert synced == [(tmp_path / "spool.db-wal").stat().st_ino]


@pytest.fixture(scope="module")
def spool_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("spool") / "spool.db"
    with closing(Spool(path)) as spool:
        fill(spool, 200)
    return path


def survive(folder, content):
    """Does what the daemon does with a spool, and returns the numbers of the readings delivered."""
    if content is not None:
        (folder / "spool.db").write_bytes(content)
    sent = []
    with closing(Spool(folder / "spool.db")) as spool:
        steps = [lambda: spool.append(b"new run ", rows_of([-1, 0])), lambda: spool.times_since(0)]
        for step in (*steps, lambda: sent.append(drain(spool))):
            try:
                step()
            except SYMPTOMS as error:
                assert spool.recover(error), error
                step()
        return spool, Rows.join(sent).numbers("no2").tolist()


@settings(max_examples=60)
@given(st.data())
def test_no_damage_stops_a_spool_or_changes_a_reading(spool_path, data):
    whole_spool = spool_path.read_bytes()
    # Bytes 60 to 71 name the format. A file that seems to be of a later one is refused, untouched.
    start = data.draw(
        st.sampled_from([0, 16, 28]) | st.integers(72, 4096) | st.integers(72, len(whole_spool) - 1)
    )
    junk = data.draw(
        st.sampled_from([bytes(4096), b"\xff" * 700, None]) | st.binary(min_size=1, max_size=9)
    )
    content = whole_spool[:start] + (junk + whole_spool[start + len(junk) :] if junk else b"")
    with tempfile.TemporaryDirectory() as folder:
        _, numbers = survive(Path(folder), content)
    assert set(numbers) <= set(range(-1, 20_000))


def test_a_damaged_spool_is_set_aside_and_gives_what_it_can(tmp_path, spool_path):
    whole_spool = spool_path.read_bytes()
    middle = len(whole_spool) // 2 // 4096 * 4096
    content = whole_spool[:middle] + bytes(12_288) + whole_spool[middle + 12_288 :]
    spool, numbers = survive(tmp_path, content)
    assert spool.set_aside == tmp_path / "spool.damaged-1.db"
    assert spool.set_aside.stat().st_size >= len(content)
    assert len(set(numbers)) == len(numbers) == 20_001 - spool.losses["damage"]
    assert spool.losses["damage"] < 1.2 * 20_000 * 12_288 / len(content) + 200


def test_readings_that_damage_keeps_from_being_marked_are_not_sent_for_ever(tmp_path):
    with closing(Spool(tmp_path / "spool.db")) as spool:
        fill(spool, 3)
        spool._mark_chunks = lambda batch: 0  # As when an index leads past them.
        spool.mark_delivered(spool.undelivered(1).batches, [])
        with pytest.raises(MalformedError) as caught:
            spool.undelivered(1)
        del spool._mark_chunks
        assert spool.recover(caught.value)
        assert drain(spool).numbers("no2").tolist() == list(range(300))


def test_damage_does_not_take_the_recent_readings_of_a_running_node(tmp_path):
    with closing(Spool(tmp_path / "spool.db")) as spool:
        sample(spool, range(5))
        spool._db.close()
        (tmp_path / "spool.db").write_bytes(bytes(8192))
        assert spool.recover(MalformedError())
        sample(spool, [5])
    with closing(Spool(tmp_path / "spool.db")) as spool:
        assert sorted(drain(spool).numbers("no2")) == list(range(6))


def test_numbering_goes_on_after_damage_that_took_everything(tmp_path):
    with closing(Spool(tmp_path / "spool.db")) as spool:
        fill(spool, 3)
        spool.close()
        (tmp_path / "spool.db").write_bytes(bytes(8192))
        assert spool.recover(MalformedError())
        fill(spool, 1, first=300)
        assert [(batch.first, batch.end) for batch in spool.undelivered(1).batches] == [(300, 400)]


@pytest.mark.parametrize("renames_before_the_crash", range(5))
def test_a_crash_during_salvage_loses_nothing(
    tmp_path, spool_path, monkeypatch, renames_before_the_crash
):
    content = spool_path.read_bytes()[:-4096]
    (tmp_path / "calm").mkdir()
    _, expected = survive(tmp_path / "calm", content)
    rename, left = Path.rename, iter(range(renames_before_the_crash))
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(Path, "rename", lambda path, to: next(left) is None or rename(path, to))
        survive(tmp_path, content)
    spool, numbers = survive(tmp_path, None)
    assert spool.set_aside
    assert set(numbers) == set(expected) > set(range(19_000))
