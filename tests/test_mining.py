import numpy as np
import pytest
from accuracy import distances, nan_aware_kmeans
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from simnet import rows_of

from p2pgrid.mining import clouds
from p2pgrid.mining.kmeans import Pieces, merge, nearest
from p2pgrid.mining.summaries import condense
from p2pgrid.model.quantities import level
from p2pgrid.model.settings import MAX_K
from p2pgrid.protocol.results import cloud_name

VALUES = st.floats(-1e9, 1e9) | st.sampled_from([0.0, 1.0, np.nan])
POINTS = arrays(float, st.tuples(st.integers(1, 120), st.just(3)), elements=VALUES)


@given(POINTS, st.lists(arrays(float, (3, 3), elements=st.floats(-5, 5)), max_size=1))
def test_a_summary_keeps_each_features_count_and_sum(points, contenders):
    summary = condense(Pieces.of(points), 30, contenders)
    assert len(summary.counts) <= 30
    assert (summary.counts @ ~np.isnan(summary.centres) == (~np.isnan(points)).sum(axis=0)).all()
    sums = summary.counts @ np.nan_to_num(summary.centres)
    assert sums == pytest.approx(np.nansum(points, axis=0), abs=1e-3)


@given(POINTS, st.integers(1, 6))
def test_a_fit_gives_up_to_k_finite_centres_that_all_have_points(points, k):
    pieces = Pieces.of(points)
    centres = clouds.fit(pieces, clouds.search(pieces, k, np.random.default_rng(0)))[0]
    assert 1 <= len(centres) <= k
    assert np.isfinite(centres).all()
    assert len(set(nearest(points, centres))) == len(centres)


def test_a_recut_summary_counts_the_clouds_of_each_contender_exactly():
    points = np.random.default_rng(0).normal(size=(5000, 2))
    contenders = np.array([[[-1.0, 0], [1, 0], [0, 1.5]], [[0, -1], [0, 1], [1.5, 0]]])
    summary = condense(Pieces.of(points), 50, list(contenders))
    for centres in contenders:
        by_pieces = merge(summary, nearest(summary.centres, centres), 3).counts
        assert by_pieces.tolist() == np.bincount(nearest(points, centres)).tolist()


def test_with_missing_features_the_fit_matches_a_plain_reference(seed):
    rng = np.random.default_rng(seed)
    points = rng.choice([0.0, 2, 5], 900)[:, None] + rng.normal(size=(900, 3))
    points[:, 1:][rng.random((900, 2)) < 0.4] = np.nan
    pieces = Pieces.of(points)
    ours = clouds.fit(pieces, clouds.search(pieces, 3, rng))[0]
    cost, reference = (
        distances(points, c).min(axis=1).sum() for c in (ours, nan_aware_kmeans(points))
    )
    assert cost == pytest.approx(reference, rel=0.002)


def test_a_point_is_the_scaled_mean_of_a_step():
    rows = rows_of([[20, np.nan], [60, 50], [np.nan, np.nan], [np.nan, np.nan], [4, 5]], 0, 30)
    points = clouds.to_points(rows, ["no2", "pm10"], [40, 50], step_us=60)
    assert points.tolist() == [[1, 1], [0.1, 0.1]]


def test_names_and_levels():
    assert [cloud_name(index, 3) for index in range(3)] == ["Blue", "Yellow", "Red"]
    assert len({cloud_name(index, MAX_K) for index in range(MAX_K)}) == MAX_K
    assert [level(value) for value in (0.49, 0.5, 0.99, 1)] == ["Low", "Middle", "Middle", "High"]
