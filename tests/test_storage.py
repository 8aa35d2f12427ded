"""The spool, the warehouse and the formats that they hold."""

import sqlite3
import tempfile
import zlib
from contextlib import closing, suppress
from pathlib import Path

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from simnet import START_US, rows_of

from p2pgrid.model.errors import MalformedError, UserError
from p2pgrid.model.rows import Rows
from p2pgrid.protocol import messages
from p2pgrid.protocol.identity import Certificate
from p2pgrid.protocol.messages import Batch, Delivery
from p2pgrid.protocol.stores import Consignment
from p2pgrid.spool.quota import Quota
from p2pgrid.spool.store import Spool
from p2pgrid.warehouse.reader import reading
from p2pgrid.warehouse.writer import Warehouse

STREAM = bytes(8)


def consignment(name, first, end):
    rows = rows_of([[seq, 0] for seq in range(first, end)], START_US + first * 1_000_000)
    sender = Certificate(name, name, "static", bytes(32), bytes(32))
    return Consignment(sender, Delivery(0, [Batch(STREAM, first, end, rows.pack())], [], []))


@given(
    st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 900), st.integers(1, 700)), min_size=1)
)
def test_overlapping_batches_in_any_order_store_each_reading_once(batches):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "warehouse.db")
        with closing(Warehouse(path)) as warehouse:
            warehouse.store([consignment(name, first, first + n) for name, first, n in batches])
            in_ledger = [
                (name, seq)
                for name in "ab"
                for span in warehouse.ledger(name).get(STREAM, [])
                for seq in range(*span)
            ]
        with closing(sqlite3.connect(path)) as db:
            stored = db.execute("SELECT station, no2 FROM readings ORDER BY 1, 2").fetchall()
    sent = {(name, seq) for name, first, n in batches for seq in range(first, first + n)}
    assert stored == sorted(in_ledger) == sorted(sent)


def test_the_readings_view_gives_times_as_they_were(tmp_path):
    sender, _ = consignment("a", 0, 1)
    rows = Rows(np.array([-1, 0, 1_500_000]), {'x" FROM y; --': np.ones(3)})
    with closing(Warehouse(tmp_path / "w.db")) as warehouse:
        warehouse.store(
            [Consignment(sender, Delivery(0, [Batch(STREAM, 0, 3, rows.pack())], [], []))]
        )
    with closing(sqlite3.connect(tmp_path / "w.db")) as db:
        cursor = db.execute("SELECT * FROM readings")
        assert [column[0] for column in cursor.description] == ["time", "station", *rows.columns]
        assert [row[0] for row in cursor] == [
            "1969-12-31T23:59:59.999999Z",
            "1970-01-01T00:00:00Z",
            "1970-01-01T00:00:01.500000Z",
        ]


def test_a_spool_keeps_to_its_quota_but_never_drops_the_undelivered(tmp_path):
    rng = np.random.default_rng(0)
    with closing(Spool(tmp_path / "spool.db", Quota(200_000, needed_for_us=0))) as spool:
        for part in range(200):
            spool.append(STREAM, rows_of(rng.random((100, 2)), START_US + part * 100_000_000))
        assert spool.backlog == len(spool.times_since(0)) == 20_000
        while spool.backlog:
            spool.mark_delivered(spool.undelivered(1).batches, [])
        spool.append(STREAM, rows_of([1, 2], START_US + 20_000_000_000))
        kept = spool.times_since(0)
    assert 1 < len(kept) < 12_000
    assert kept.tolist() == [START_US + n * 1_000_000 for n in range(20_001 - len(kept), 20_001)]
    with closing(Spool(tmp_path / "spool.db")) as spool:
        assert (spool.sampled, spool.backlog) == (20_001, 1)


@pytest.mark.parametrize("kind", [Spool, Warehouse])
def test_a_later_format_or_another_database_is_refused_untouched(tmp_path, kind):
    kind(tmp_path / "later.db").close()
    for name, change, expected in [
        ("later.db", "PRAGMA user_version = 2", "of format 2, .* upgrade p2pgrid"),
        ("other.db", "CREATE TABLE mine (x)", "is not a p2pgrid"),
    ]:
        with closing(sqlite3.connect(tmp_path / name)) as db:
            db.execute(change)
        before = (tmp_path / name).read_bytes()
        with pytest.raises(UserError, match=expected):
            kind(tmp_path / name)
        assert (tmp_path / name).read_bytes() == before


def test_an_empty_warehouse_reads_as_no_rows(tmp_path):
    Warehouse(tmp_path / "w.db").close()
    with reading(tmp_path / "w.db") as reader:
        assert [len(table.rows) for table in reader.tables()] == [0]


def test_long_text_is_split_so_that_each_batch_fits_a_message():
    rng = np.random.default_rng(0)
    text = np.array([rng.bytes(500).hex() for _ in range(5000)], object)
    packed = [batch.pack() for batch in Rows(np.arange(5000), {"note": text}).batches()]
    assert max(map(len, packed)) < messages.MAX_MESSAGE_BYTES / 4
    assert Rows.join([Rows.unpack(part) for part in packed]).columns["note"].tolist() == list(text)


def test_a_compression_bomb_is_refused():
    with pytest.raises(MalformedError, match="too large"):
        Rows.unpack(zlib.compress(msgpack.packb([1, bytes(100_000_000), {}]), 1))


ANYTHING = st.recursive(
    st.none()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats()
    | st.binary(max_size=16)
    | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=3), inner, max_size=3)
    ),
)


@given(ANYTHING, ANYTHING)
def test_rows_unpack_to_even_columns_or_are_called_malformed(times, column):
    with suppress(MalformedError):
        rows = Rows.unpack(zlib.compress(msgpack.packb([1, times, {"no2": column}])))
        assert len(rows.columns["no2"]) == len(rows)


def test_a_message_with_fields_from_the_future_is_still_understood():
    assert messages.decode(b"\x01" + msgpack.packb(["ping", 5, {"new": 1}])) == messages.Ping(5)


def test_the_quota_spares_the_rows_that_a_window_still_needs(tmp_path):
    with closing(Spool(tmp_path / "spool.db", Quota(1, needed_for_us=50_000_000))) as spool:
        for second in range(200):
            spool.append(STREAM, rows_of([1, 2], START_US + second * 1_000_000))
            spool.mark_delivered(spool.undelivered(1).batches, [])
        assert len(spool.times_since(0)) == 51


def test_a_damaged_warehouse_is_an_error_that_names_it(tmp_path):
    with closing(Warehouse(tmp_path / "w.db")) as warehouse:
        warehouse.store([consignment("a", 0, 4000)])
    with (tmp_path / "w.db").open("r+b") as file:
        file.seek(-20_480, 2)
        file.write(bytes(20_480))
    with (
        pytest.raises(UserError, match=r"w\.db: database disk image"),
        reading(tmp_path / "w.db") as reader,
    ):
        list(reader.tables())
