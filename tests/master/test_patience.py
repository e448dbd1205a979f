"""Who waits for whom, and for how long."""

import itertools
from types import SimpleNamespace

from gridden_core import requests, wire
from gridden_master import supervisor
from gridden_master.api import Caller, Context, Dispatcher, dispatch
from gridden_master.model import events
from tests.master.offline import ADMIN, Offline


def test_a_lower_lost_after_holds_for_a_machine_only_once_it_has_been_heard(offline):
    offline.connect("away", 1)
    offline.connect("back", 1)
    offline.cluster.commit()
    restarted = Offline(offline.store.path, lost_after_s=30)
    restarted.connect("back", 1)

    def lost_at(now):
        restarted.settle(now)
        return [name for name, machine in restarted.state.machines.items() if machine.lost]

    assert [lost_at(now) for now in (29, 32, 299, 302)] == [[], ["back"], ["back"], ["away", "back"]]
    restarted.store.close()


def test_long_requests_that_come_together_share_one_slice(offline, monkeypatch):
    steps = itertools.count()

    def endless(*_):
        while True:
            next(steps)
            yield None

    monkeypatch.setattr(dispatch, "time", SimpleNamespace(monotonic=itertools.count(1).__next__))
    endpoint = SimpleNamespace(admin=False, writes=False, prompt=False, handler=endless)
    monkeypatch.setitem(dispatch.ENDPOINTS, requests.GetStatus, endpoint)
    dispatcher = Dispatcher(Context(None, offline.cluster, None, []), slice_s=50)
    for serial in range(20):
        dispatcher.serve(Caller(ADMIN, b"", serial), wire.unwrap(wire.wrap(0, 1, requests.GetStatus())).body)
    assert 50 <= next(steps) <= 50 + 20


def test_a_long_question_earns_the_algorithm_time(offline, tmp_path):
    mute = tmp_path / "mute"
    mute.write_text("#!/bin/sh\nexec sleep 600\n")
    mute.chmod(0o755)
    offline.connect("node", 1, [("PORT", str(port), 1) for port in range(1024, 65536)])
    watcher = supervisor.Supervisor(SimpleNamespace(algorithm_dir=None, transcripts=None), str(mute))
    faults = []
    for now in (0, supervisor.PATIENCE_S + 1, supervisor.PATIENCE_S + 4):
        offline.cluster.apply(events.Clock(now, now))
        watcher.ask(offline.cluster)
        faults.append(watcher.faults)
    watcher.close()
    assert faults == [0, 0, 1]
