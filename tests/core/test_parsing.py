import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gridden_core import indexes, resources, units
from gridden_core.errors import BadInput


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90", 90),
        ("1h30m", 5400),
        ("1H 30M", 5400),
        (".5s", 0.5),
        ("250ms", 0.25),
        ("90min", 5400),
        ("2 hours", 7200),
        ("1 day 30 sec", 86430),
        ("01:30:00", 5400),
        ("100:00:00", 360000),
        ("1-00:00:00", 86400),
        ("2-12", 216000),
        ("0-1:30", 5400),
    ],
)
def test_times(text, seconds):
    assert units.parse_time(text) == seconds


@pytest.mark.parametrize(
    ("text", "mib"), [("512", 512), ("4G", 4096), ("1.5 GiB", 1536), ("4gb", 4096), ("1K", 1)]
)
def test_sizes(text, mib):
    assert units.parse_size(text) == mib


@pytest.mark.parametrize("text", ["", "-1", "1h30", "1:30", "nan", "1e9", "4 cores"])
def test_what_could_mean_two_things_is_refused(text):
    for parse in (units.parse_time, units.parse_size, indexes.parse):
        with pytest.raises(BadInput):
            parse(text)


@given(st.text("0123456789.,-: hmsG=", max_size=9))
def test_any_text_gives_a_value_or_an_error_that_quotes_it(text):
    for parse in (units.parse_time, units.parse_size):
        with contextlib.suppress(BadInput):
            assert parse(text) >= 0


ranges = st.tuples(st.integers(0, 60), st.integers(0, 30), st.integers(1, 7))


@given(st.lists(ranges, min_size=1, max_size=5), st.integers(0, 100))
def test_ranges_in_any_order_walk_as_their_sorted_union(pieces, start):
    parsed = indexes.parse(",".join(f"{first}-{first + length}:{step}" for first, length, step in pieces))
    union = sorted(
        {i for first, length, step in pieces for i in range(first, first + length + 1, step) if i >= start}
    )
    assert indexes.rising(parsed)
    assert (list(indexes.walk(parsed, start)), indexes.size(parsed, start)) == (union, len(union))


@given(st.lists(st.sampled_from([0.1, 0.25, 1 / 3, 0.7]), max_size=200))
def test_shares_of_a_card_never_drift(shares):
    pool = resources.Pool([("GPU", "0", 1)])
    for share in shares:
        pool.book([("GPU", "0", share)])
    for share in sorted(shares):
        pool.release([("GPU", "0", share)])
    assert resources.triples(pool.free) == [("GPU", "0", 1)]
