"""MPI programs beyond the plain case, and the parser of their requests."""

import sys

from hypothesis import given
from hypothesis import strategies as st

from gridden_agent.runner import pmi
from gridden_agent.runner.allocations import Attempt
from gridden_core.consoles import World
from gridden_core.orders import Launch
from tests.frameworks.test_a_day import SUM, SUMS
from tests.harness import until_exists, wait_until

words = st.binary(min_size=1, max_size=8).filter(
    lambda it: it.split() == [it] and b"=" not in it and it != b"value"
)


@given(st.dictionaries(words, words, min_size=1), st.binary(max_size=20))
def test_a_request_is_read_as_it_was_written(pairs, value):
    line = b" ".join(b"%b=%b" % pair for pair in pairs.items())
    assert pmi.parse(line + b" value=" + value) == pairs | {b"value": value}


@given(
    st.lists(
        st.binary(max_size=20) | st.sampled_from([b"cmd=put key=a value=b", b"cmd=get", b"cmd=barrier_in"])
    )
)
def test_any_request_gets_one_line_or_ends_the_talk(lines):
    attempt = Attempt((1, 1, 1), Launch(1, "folder", "root", [], b"/"), None)
    rank = pmi.Rank(attempt, World("a\nb", 0, 2), {})
    for line in [b"cmd=get_my_kvsname", *lines]:
        answer = rank.answer(line.replace(b"\n", b""))
        assert not answer or (answer.startswith(b"cmd=") and b"\n" not in answer)


def test_programs_in_a_row_and_steps_each_make_their_own_world(shared):
    job = shared.client.submit(
        shell=f'for n in 1 2; do {sys.executable} -c "{SUM}"; done; sleep 600', count=4
    )
    wait_until(lambda: job.logs().decode().splitlines() == sorted(SUMS * 2))
    assert (
        sorted(shared.run("exec", job, "--all", "--", sys.executable, "-c", SUM).stdout.splitlines()) == SUMS
    )
    assert job.exec([sys.executable, "-c", SUM], task=3).stdout == b"0 1 1\n"
    job.stop(now=True)


def test_an_abort_ends_the_whole_world(shared):
    """A real program would leave its shared memory behind, so this one only says what that does."""
    script = '[ $PMI_RANK = 1 ] && echo "cmd=abort exitcode=3" >&$PMI_FD; sleep 600'
    job = shared.client.submit(shell=script, count=3)
    job.wait(45)
    assert [task.result for task in job.tasks()] == ["stopped", "exit:3", "stopped"]
    job = shared.client.submit(["sleep", "600"], count=3)
    assert (
        "exit:3: it called MPI_Abort" in shared.run("exec", job, "--all", "--shell", script, code=143).stderr
    )
    job.stop(now=True)


def test_ranks_meet_across_a_restart_of_the_master(bare):
    client = bare.start_master().add_agents(2).client
    script = (
        f'[ $GRIDDEN_RANK = 3 ] && {until_exists("go")}; touch up$GRIDDEN_RANK; {sys.executable} -c "{SUM}"'
    )
    job = client.submit(shell=script, count=4, cwd=bare.home)
    wait_until(lambda: len(list(bare.home.glob("up?"))) == 3)
    bare.kill("master")
    (bare.home / "go").touch()
    wait_until((bare.home / "up3").exists)
    bare.restart("master")
    assert (job.wait(45).state, job.logs().decode().splitlines()) == ("success", SUMS)
