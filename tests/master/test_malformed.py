"""Well-typed nonsense and plain rubbish, sent to a real master by peers that have keys."""

from contextlib import closing

import msgpack
import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import inspect

from gridden_core import grid, keys, orders, requests, wire
from gridden_core.link import Link
from tests.harness import Cluster

SCALARS = {
    inspect.IntType: st.sampled_from([-(2**63), -1, 0, 1, 1, 2, 3, 2**63 - 1, 2**64 - 1]),
    inspect.FloatType: st.sampled_from([float("nan"), float("inf"), -1.0, 0.0, 0.001, 1.0, 1e300]),
    inspect.StrType: st.sampled_from(
        ["", "a", "a", "node1", "default", "CPU", ".", "\0", "exit:0", "exit:²", "x" * 300]
    ),
    inspect.BytesType: st.sampled_from([b"", b"/", b"/", b"true", b"\0\xff", b"=\n"]),
    inspect.BoolType: st.booleans(),
    inspect.NoneType: st.none(),
}


def of_type(kind):
    match kind:
        case inspect.StructType() | inspect.NamedTupleType():
            fields = [
                {f.name: of_type(f.type) for f in kind.fields if f.required == needed and f.name != "wait_s"}
                for needed in (True, False)
            ]
            return st.fixed_dictionaries(fields[0], optional=fields[1]).map(lambda values: kind.cls(**values))
        case inspect.UnionType():
            return st.one_of(*map(of_type, kind.types))
        case inspect.ListType() | inspect.VarTupleType():
            return st.lists(of_type(kind.item_type), max_size=2)
        case inspect.TupleType():
            return st.tuples(*map(of_type, kind.item_types))
        case inspect.DictType():
            return st.dictionaries(of_type(kind.key_type), of_type(kind.value_type), max_size=1)
        case inspect.LiteralType():
            return st.sampled_from(kind.values)
    return SCALARS[type(kind)]


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    """With no agent, so that nothing is ever run. Closing it fails on a traceback in the master's log."""
    with closing(Cluster(tmp_path_factory.mktemp("target"))) as cluster:
        cluster.start_master().add_user("probe", "agent")
        cluster.client.submit(["true"], array="1-3")
        (cluster.home / "rows").write_text("x\ny\n")
        cluster.client.grid("a").start(dataplace=cluster.home / "rows")
        yield cluster


def link_for(path):
    credentials = keys.load(path)
    return closing(Link(credentials, credentials.masters[0]))


def exchange(link, data):
    link.send(data)
    assert link.socket.poll(45_000)
    reply = link.receive()
    assert "bug" not in str(reply.failure())
    return reply


REQUESTS = [kind for kind in requests.Request.__subclasses__() if kind is not requests.Wait]
assert grid.GridExec in REQUESTS


@settings(max_examples=300)
@given(st.lists(st.one_of(*(of_type(inspect.type_info(kind)) for kind in REQUESTS)), min_size=3, max_size=3))
def test_any_request_is_answered(target, sent):
    with link_for(target.credentials) as link:
        for serial, request in enumerate(sent, 1):
            assert exchange(link, wire.wrap(0, serial, request)).serial == serial


rubbish = st.recursive(
    st.none() | st.integers(0, 3) | st.text(max_size=6), lambda inner: st.lists(inner, max_size=5)
)


@given(st.binary(max_size=20) | rubbish.map(msgpack.packb) | rubbish.map(lambda body: wire.wrap(0, 1, body)))
def test_any_bytes_are_refused(target, data):
    with link_for(target.credentials) as link:
        assert exchange(link, data).failure()


@settings(max_examples=150)
@given(st.lists(of_type(inspect.type_info(orders.Report)), max_size=4))
def test_any_report_of_an_agent_is_survived(target, reports):
    with link_for(target.home / "probe.toml") as link:
        session = exchange(link, wire.wrap(0, 0, [orders.Knock("home", "run", "")])).session
        opening = [orders.Description("127.0.0.1", "default", ["slave"], [("CPU", "0", 4096)]), orders.Beat()]
        exchange(link, wire.wrap(session, 1, [*opening, orders.Holdings(session, "token", [], [])]))
        link.send(wire.wrap(session, 2, reports))
        link.send(wire.wrap(0, 99, requests.GetStatus()))
        while (reply := exchange(link, b"")).serial != 99:
            pass
    assert msgspec.msgpack.decode(reply.body)["notice"] == ""
    assert "probe" in [machine.name for machine in target.client.machines()]
