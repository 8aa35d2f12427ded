"""(centre, count) pairs on the wire: little-endian float32 features, then a uint32 count."""

from functools import cache
from itertools import accumulate, pairwise

import numpy as np

from p2pgrid.mining.clouds import MAX_SCALED
from p2pgrid.mining.kmeans import Pieces
from p2pgrid.model.errors import MalformedError


@cache
def layout(features: int) -> np.dtype[np.void]:
    return np.dtype([("centre", "<f4", (features,)), ("count", "<u4")])


def pack(pieces: Pieces) -> bytes:
    packed = np.empty(len(pieces.counts), layout(pieces.centres.shape[1]))
    packed["centre"], packed["count"] = pieces
    return packed.tobytes()


def unpack(packed: bytes, features: int) -> Pieces:
    pairs = np.frombuffer(packed, layout(features))
    with np.errstate(invalid="ignore"):  # A signalling NaN is as missing as any other.
        return Pieces(pairs["centre"].astype(np.float64), pairs["count"].astype(np.int64))


def check(summaries: list[bytes], features: int, max_pieces: float = np.inf) -> list[int]:
    """Refuses what no honest node sends, and returns each summary's points.

    All at once, because a message holds many small ones.
    """
    if not any(summaries):
        return [0] * len(summaries)
    size = layout(features).itemsize
    lengths = list(map(len, summaries))
    if any(length % size for length in lengths) or max(lengths) > max_pieces * size:
        raise MalformedError("a summary has the wrong size")
    pairs = np.frombuffer(b"".join(summaries), layout(features))
    values, counts = pairs["centre"].T.copy(), pairs["count"]
    with np.errstate(invalid="ignore"):
        is_sound = np.abs(values) <= MAX_SCALED
    if not (is_sound.all() or ((is_sound | np.isnan(values)).all() and is_sound.any(axis=0).all())):
        raise MalformedError("a summary has an infinite or empty centre")
    if counts.min() < 1:
        raise MalformedError("a summary has an impossible count")
    so_far = np.zeros(len(counts) + 1, np.int64)
    counts.cumsum(out=so_far[1:])
    ends = so_far[[0, *accumulate(length // size for length in lengths)]].tolist()
    return [end - start for start, end in pairwise(ends)]
