"""Versions and limits of what is stored and sent."""

import sqlite3
import zlib
from contextlib import closing, suppress

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from p2pgrid.model.errors import MalformedError, UserError
from p2pgrid.model.rows import Rows
from p2pgrid.protocol import messages
from p2pgrid.spool.store import Spool
from p2pgrid.warehouse.writer import Warehouse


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


@given(st.binary(max_size=24), st.integers(0, 9), st.binary(max_size=48), st.binary(max_size=2))
def test_steps_unpack_to_even_columns_or_are_called_malformed(firsts, width, planes, missing):
    with suppress(MalformedError):
        steps = [firsts.ljust(16, b"\0"), width, planes, missing]
        rows = Rows.unpack(zlib.compress(msgpack.packb([1, steps, {"no2": 1}])))
        assert len(rows.columns["no2"]) == len(rows)


def test_steps_that_would_fill_the_memory_are_refused():
    with pytest.raises(MalformedError, match="too large"):
        Rows.unpack(zlib.compress(msgpack.packb([1, [bytes(8), 1, bytes(5_000_000), b""], {}])))


TENTHS = st.integers(-999, 999).map(lambda n: n / 10) | st.just(np.nan)


@given(st.lists(TENTHS, max_size=60), st.lists(st.floats(allow_nan=False), max_size=3))
def test_numbers_unpack_to_the_same_bits(tenths, others):
    values = np.array([*tenths, *others], float)
    rows = Rows(np.arange(len(values)) ** 3, {"a": values, "b": np.arange(len(values)) / 100})
    back = Rows.unpack(rows.pack())
    assert back.times_us.tolist() == rows.times_us.tolist()
    assert [v.tobytes() for v in back.columns.values()] == [
        v.tobytes() for v in rows.columns.values()
    ]


def test_decimal_values_with_gaps_take_under_two_bytes_each():
    values = np.random.default_rng(0).normal(0, 1, 1000).cumsum().round(1) + 100
    values = np.where(np.arange(1000) % 37, values.round(1), np.nan)
    assert len(Rows(np.arange(1000) * 10**6, {"no2": values}).pack()) < 2000


def test_a_message_with_fields_from_the_future_is_still_understood():
    assert messages.decode(b"\x01" + msgpack.packb(["ping", 5, {"new": 1}])) == messages.Ping(5)
