import io
import sys
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gridden import BadInput, items
from gridden_core import limits, lines, resources

texts = st.lists(st.sampled_from([b"a", b"bc", b" ", b"\n", b"\n", b"\r", b"\r\n", b"\xff"])).map(b"".join)


@given(texts, st.integers(0, 9))
def test_pieces_hold_every_line_once_under_its_number(text, size):
    numbered = [
        pair for first, piece in lines.pieces(text, size) for pair in enumerate(piece.split(b"\n"), first)
    ]
    assert numbered == list(enumerate(text.split(b"\n"), 1))


@given(texts, st.integers(1, 5), st.booleans())
def test_a_file_reads_the_same_wherever_its_blocks_end(text, block, marked):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "MIB", block)
        patch.setattr(
            sys, "stdin", SimpleNamespace(buffer=io.BytesIO(b"\xef\xbb\xbf" * marked + text + b"\nz"))
        )
        assert items.read("-").split(b"\n") == [line for line in text.splitlines() if line.strip()] + [b"z"]


@pytest.mark.parametrize(
    ("flaw", "words"), [(b"\0", "line 30001 holds a NUL"), (b"x" * 100_001, "line 30001 is over")]
)
def test_a_bad_line_is_named_by_its_number(flaw, words):
    with pytest.raises(BadInput, match=words):
        lines.check(b"a line\n" * 30_000 + flaw + b"\nmore")


triples = st.tuples(
    st.sampled_from(["CPU", "GPU"]), st.sampled_from([".", "0", "1"]), st.sampled_from([0.25, 1, 2])
)


@given(
    st.lists(triples, min_size=1, max_size=3),
    st.lists(triples.filter(lambda it: it[1] != "."), max_size=8),
    st.integers(0, 9),
)
def test_taking_many_copies_at_once_equals_picking_them_one_by_one(request, has, most):
    at_once, one_by_one, count = resources.amounts(has), resources.amounts(has), 0
    while count < most and (picked := resources.pick(request, one_by_one)):
        resources.add(one_by_one, picked, -1)
        count += 1
    assert resources.take_copies(request, at_once, most) == count
    assert {kind: sum(ids.values()) for kind, ids in at_once.items()} == {
        kind: sum(ids.values()) for kind, ids in one_by_one.items()
    }
