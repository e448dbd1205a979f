import pytest

from gridden_agent.runner import journal
from gridden_agent.runner.allocations import Allocations
from gridden_master.model import changes
from tests.simulation import world as simulation


@pytest.mark.parametrize("first", range(0, 60, 2))
def test_the_models_converge_after_any_faults(first):
    assert sum(map(simulation.simulate, range(first, first + 2)))


def trust_the_journal_across_a_reboot(monkeypatch):
    recover = journal.recover
    monkeypatch.setattr(
        journal, "recover", lambda entries, boot, _, now: recover(entries, boot, "the same token", now)
    )


def send_before_the_commit(monkeypatch):
    def hasty(world):
        world.master.cluster.flush()
        world.master.send(world.from_master)
        if world.random.random() < 0.5:
            world.master.commit()

    monkeypatch.setattr(simulation.World, "commit_and_send", hasty)


def change_a_job_without_a_write(monkeypatch):
    monkeypatch.setattr(changes, "unblock", lambda _, job, after: job.blockers.remove(after))


def run_on_while_cut_off(monkeypatch):
    monkeypatch.setattr(Allocations, "must_pause", lambda *_: False)


@pytest.mark.parametrize(
    ("plant", "symptom"),
    [
        (trust_the_journal_across_a_reboot, "started twice|does not converge"),
        (send_before_the_commit, "started twice|before it was on disk|acknowledged and is lost|it is held"),
        (change_a_job_without_a_write, "does not load as what is in memory"),
        (run_on_while_cut_off, "beside a copy"),
    ],
)
def test_a_planted_bug_is_caught(monkeypatch, plant, symptom):
    plant(monkeypatch)
    with pytest.raises(AssertionError, match=symptom):
        for seed in range(300):
            simulation.simulate(seed)
