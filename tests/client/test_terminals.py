"""`run --pty` and `exec --pty`, through a real terminal."""

import pytest

from gridden import BadInput, Client, Denied
from gridden_core import requests
from gridden_core.consoles import Give, Reply, Take, Target
from tests.harness import alive, wait_until
from tests.terminals import Screen

BASH = ("--pty", "--", "bash", "--norc")


@pytest.fixture(params=["run", "exec"])
def screen(request, shared):
    job = shared.client.submit(["sleep", "600"]) if request.param == "exec" else None
    made = Screen(shared, request.param, *filter(None, [job]), *BASH)
    made.expect(r"ready> |bash-[\d.]+[#$] ")
    yield made
    if job:
        job.stop(now=True)


def test_a_shell_has_a_window_job_control_and_an_exit_code(screen):
    screen.type("stty size; echo $TERM $GRIDDEN_JOBID\r")
    screen.expect(r"30 100\r\nxterm J\.\d+")
    screen.type("sh -c 'trap \"stty size; exit\" WINCH; echo wait$?; while :; do sleep 0.1; done'\r")
    screen.expect("wait0")
    screen.resize(41, 133)
    screen.expect("41 133")
    for key, effect in (("\x1a", "status=148"), ("\x03", "status=130")):
        screen.type("sh -c 'echo began$?; exec sleep 600'\r")
        screen.expect("began0")
        screen.type(key)
        screen.expect(r"\^[ZC]")
        screen.type("echo status=$?\r")
        screen.expect(effect)
    screen.type('kill -9 %1; read -p word$((1 + 1)): word < /dev/tty; echo "<$word>"; exec sh -c "exit 7"\r')
    screen.expect("word2:")
    screen.type("größß\x7fe\r")
    screen.expect("<größe>")
    assert screen.exit_code() == 7


def test_a_terminal_that_hangs_up_leaves_nothing_running(screen):
    screen.type("sh -c 'echo pid=$$.; exec sleep 600'\r")
    pid = screen.expect(r"pid=(\d+)\.")[1]
    screen.hang_up()
    wait_until(lambda: not alive(pid))
    assert screen.process.wait(45)


def test_a_terminal_rides_out_restarts_and_loses_no_key_and_no_output(cluster):
    script = "stty -echo; echo up; while read n; do seq $n $((n + 49999)); done"
    screen = Screen(cluster, "run", "--pty", "--shell", script)
    screen.expect("up\r\n")
    for first, name in ((100_000, "master"), (200_000, "node1")):
        expected = "".join(f"{number}\r\n" for number in range(first, first + 100_000)).encode()
        screen.type(f"{first}\r")
        beginning = screen.read(100)
        cluster.kill(name)
        screen.type(f"{first + 50_000}\r")
        cluster.restart(name)
        assert beginning + screen.read(len(expected) - 100) == expected
    screen.type("\x04")
    assert screen.exit_code() == 0


def test_nobody_else_can_enter_or_watch_a_terminal(shared):
    job = shared.client.submit(["cat"], pty=(24, 80))
    with next(job.consoles()) as console:
        console.write(b"secret\n")
        assert b"secret" in next(console.read())[1]
        for other in (shared.add_user("onlooker"), shared.add_user("overseer", "admin")):
            theirs = Client(other)
            for call in (Take(0, 0), Give(7, b"x")):
                with pytest.raises(Denied, match="nobody else"):
                    theirs._connection.ask(
                        requests.Relay(Target(job.number, 1, 1), console.machine, call), Reply
                    )
            with pytest.raises(Denied):
                theirs.job(job.id).exec(["true"])
        assert theirs.job(job.id).logs() == b""
    assert job.wait(45).state == "failed"
    assert theirs.job(job.id).logs() == b"" and "secret" not in repr(job.tasks())


def test_a_shell_at_its_prompt_does_not_hold_up_a_stop(shared):
    screen = Screen(shared, "run", "--grace", "1h", *BASH)
    screen.type("echo $GRIDDEN_JOBID.\r")
    shared.run("stop", screen.expect(r"(J\.\d+)\.")[1].decode())
    assert screen.exit_code() == 143


def test_without_a_terminal_of_ones_own_the_task_still_has_one(shared):
    assert shared.run("run", "--pty", "--shell", "test -t 0 && wc -c", input="a\nb\nc").stdout.endswith("5\n")
    assert "no such program" in shared.run("run", "--pty", "--", "no-such", input="", code=125).stderr
    with pytest.raises(BadInput, match="one task"):
        shared.client.submit(["true"], pty=(24, 80), count=2)


def test_a_person_sees_every_rank_as_it_prints_and_a_closed_window_stops_the_job(shared):
    for words in (["--count", 2], ["--pty"]):
        screen = Screen(shared, "run", *words, "--shell", "echo $GRIDDEN_JOBID rank ${RANK:-1}; sleep 600")
        job = shared.client.job(screen.expect(r"(J\.\d+) rank 1")[1].decode())
        screen.hang_up()
        assert job.wait(45).state == "stopped"
    with pytest.raises(BadInput, match="terminal"):
        job.retry()
