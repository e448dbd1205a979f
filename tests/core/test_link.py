"""A link that is left alone must not block ZeroMQ's one thread, which all links of a process share."""

import socket

import pytest
import zmq

from gridden_core.keys import Credentials
from gridden_core.link import Link


@pytest.fixture
def dial():
    """Makes a link to a port that refuses it."""
    public, secret = (key.decode() for key in zmq.curve_keypair())
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        keys = {"public_key": public, "secret_key": secret, "master_key": public}
        yield lambda: Link(Credentials(name="user", role="user", masters=[address], **keys), address)


def test_a_refused_link_does_not_pile_up_events(dial):
    link = dial()
    assert "no master answers" in str(link.trouble())
    assert not link.monitor.poll(500)
    link.close()


def test_a_link_that_is_dropped_is_closed(dial):
    link = dial()
    sockets = link.socket, link.monitor
    del link
    assert [each.closed for each in sockets] == [True, True]
