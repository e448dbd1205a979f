import pytest

from gridden_agent.runner import journal
from tests.simulation import world as simulation


@pytest.mark.parametrize("first", [0, 100])
def test_the_models_converge_after_any_faults(first):
    assert sum(map(simulation.simulate, range(first, first + 100))) > 1000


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


@pytest.mark.parametrize("plant", [trust_the_journal_across_a_reboot, send_before_the_commit])
def test_a_planted_bug_is_caught(monkeypatch, plant):
    plant(monkeypatch)
    with pytest.raises(AssertionError, match=r"started twice|before it was on disk"):
        for seed in range(300):
            simulation.simulate(seed)
