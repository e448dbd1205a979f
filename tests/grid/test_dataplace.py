import contextlib
import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gridden import GridError
from gridden.dataplace import parse

MACHINES = {"node1", "node2"}
CLEAN = [("007", ("node1",), ("a;b", "Osaka, west")), ("p2", ("node1", "node2"), ()), ("p3", (), ("", "x"))]


def rows(text):
    return [(row.id, row.nodes, row.info) for row in parse(text.encode(), MACHINES)]


@pytest.mark.parametrize(
    "text",
    [
        '007,node1,a;b,"Osaka, west"\np2,node1 node2\np3,*,,x',
        '\ufeff007,Node1,a;b,"Osaka, west",,\r\n,,,,,\r\np2 ,node1|node2,,,,\r\np3,,,x,,\r\n',
        "Nightly run, east\n\nDataID\tNodes\tinfo1\n007\tnode1\ta;b\tOsaka, west\np2\tnode1 node2\np3\t*\t\tx\n",
        'sep=;\nTitle;;;\ndata id;NODES;;\n# it\'s a "comment\n007;node1;"a;b";Osaka, west\np2;node1 node2;;\np3;;;x\n',
        '007;node1;"a;b";Osaka, west\rp2;node1 node2\r"# note, quoted";;\rp3;*;;x\r',
        '007, node1, a;b, "Osaka, west"\np2, node1 node2\n\np3, *, , x\n',
        'Info 2,Nodes,INFO1,Data ID\n"Osaka, west",node1,a;b,007\n,node1 node2,,p2\nx,,,p3\n',
        'Title\nnode;path;id;city\nnode1;"a;b";007;Osaka, west\nnode1|node2;;p2\n*;;p3;x\n',
    ],
)
def test_files_as_people_save_them_read_alike(text):
    assert rows(text) == CLEAN


def test_ids_alone_may_run_anywhere():
    assert rows("1\n2\n") == [("1", (), ()), ("2", (), ())]
    assert [id_ for id_, _, _ in rows("Tokyo\nNew York\n\nSan Jose\n")] == ["Tokyo", "New York", "San Jose"]


@pytest.mark.parametrize(
    ("data", "line"),
    [
        (b"Nightly run\na,node1\nb,node2\n", 1),
        (b"a node1 /data/a\n", 1),
        (b"a,node1\nb,node1\nc;node2\n", 3),
        (b"dataid,host,path\na,node1,x\n", 1),
        (b"dataid,nodes,info1,Info 1\na,node1,x,y\n", 1),
        (b"a,node1\nb,node2\n\nExported 2027-01-02\n", 4),
        (b"dataid,nodes\na,node1\nExported 2027-01-02\n", 3),
        (b"a,node1,5\nb,node2,7\n,,\nTotal,,12\n", 4),
        (b"a,node1,5\nb,node2,7\nTotal,,12\n", 3),
        (b"1\n2\n3\n\nExported 2027-01-02\n", 5),
        (b"a,node1\ndataid,nodes\nb,node2\n", 1),
        ("a,node1\nb,node1,大阪\n".encode("shift_jis"), 2),
        (b'a,node1,"x\ny"\nb,node1,"x"y\n', 3),
    ],
)
def test_what_is_ambiguous_or_broken_is_named_by_its_line(data, line):
    with pytest.raises(GridError, match=f"line {line}:") as caught:
        parse(data, MACHINES)
    assert caught.value.exit_code == 116


@given(
    st.lists(st.lists(st.text(st.characters(codec="utf-8")), max_size=4), min_size=1, max_size=5),
    st.sampled_from(",;\t"),
)
def test_any_values_survive_any_separator(infos, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(
        [f"id{n}", "node1", *info, "end"] for n, info in enumerate(infos)
    )
    assert [info for _, _, info in rows(text.getvalue())] == [(*info, "end") for info in infos]


@given(st.binary() | st.text(',;\t"\n\r#* anode1|').map(str.encode))
def test_any_bytes_give_rows_with_lines_or_a_grid_error(data):
    with contextlib.suppress(GridError):
        lines = [row.line for row in parse(data, MACHINES)]
        assert lines == sorted(set(lines))
