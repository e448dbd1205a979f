"""--output and --error, and following output."""

import os
import pwd
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gridden import BadInput, Client, GriddenError
from gridden_core import patterns
from tests.harness import needs, read_lines, until_exists, wait_until


def test_files_are_named_made_and_appended_to(shared, tmp_path):
    script = "echo out $GRIDDEN_ATTEMPT; echo err $GRIDDEN_ATTEMPT >&2; [ $GRIDDEN_ATTEMPT = 2 ]"
    options = (
        "--array 7-8 --retries 1 --name a/b -o logs/{name}/{job}-{index:03}.out -e {index}.{attempt}.err"
    )
    submitted = shared.run("submit", *options.split(), "--shell", script, cwd=tmp_path, umask=0o027)
    job = shared.client.job(submitted.stdout)
    assert job.wait().state == "success"
    file = tmp_path / "logs" / "a_b" / f"{job}-007.out"
    assert (file.read_text(), (tmp_path / "8.2.err").read_text()) == ("out 1\nout 2\n", "err 2\n")
    assert [it.stat().st_mode & 0o777 for it in (file, file.parent)] == [0o640, 0o750]
    assert (job.logs(), job.logs(7, attempt=1), job.logs(8, True)) == (b"out 2\n" * 2, b"out 1\n", b"err 2\n")
    assert job.tasks()[0].attempts[0].last_lines.stderr == "err 1\n"


def test_errors_go_with_the_output_and_a_new_job_starts_the_file_afresh(shared, tmp_path):
    file = tmp_path / "log"
    first = shared.client.submit(shell="echo one; echo two > /dev/stderr", output=file)
    assert (first.wait().state, file.read_text(), first.logs()) == ("success", "one\ntwo\n", b"one\ntwo\n")
    assert shared.run("run", "-o", file, "-e", file, "--shell", "echo another job").stdout == "another job\n"
    assert file.read_text() == "another job\n"
    with pytest.raises(GriddenError, match="written over"):
        first.logs()
    alone = shared.run("run", "--error", file, "--shell", "echo out; echo err >&2")
    assert (alone.stdout, alone.stderr, file.read_text()) == ("out\n", "err\n", "err\n")


def test_tasks_that_share_a_file_keep_their_lines_whole(shared, tmp_path):
    script = "for n in $(seq 200); do printf 'rank %s ' $GRIDDEN_RANK; echo line $n; done"
    job = shared.client.submit(shell=script, count=4, output=tmp_path / "all")
    job.wait()
    expected = [f"rank {rank} line {n + 1}" for rank in range(4) for n in range(200)]
    assert sorted(read_lines(tmp_path / "all")) == sorted(expected)
    assert job.logs().decode().splitlines() == expected


def test_no_size_limit_applies_and_a_file_can_be_followed(bare):
    client = bare.start_master().add_agent("node1", "--max-output", "1M").client
    job = client.submit(shell=f"echo first; {until_exists('go')}; seq 900000", output="out", cwd=bare.home)
    follower = bare.start("logs", "--follow", job)
    assert follower.stdout.readline() == b"first\n"
    (bare.home / "go").touch()
    expected = subprocess.check_output(["seq", "900000"])
    assert follower.stdout.read() == expected
    assert (bare.home / "out").read_bytes() == job.logs() == b"first\n" + expected
    assert job.logs(tail=1) == b"900000\n"


def test_a_link_leads_nowhere_that_the_owner_could_not_go(cluster, public):
    needs(root=True)
    (secret := public / "secret").write_text("of root")
    secret.chmod(0o600)
    (folder := public / "nobodys").mkdir()
    os.chown(folder, pwd.getpwnam("nobody").pw_uid, -1)
    client = Client(cluster.add_user("nobody"))
    for name, target in {"file": secret, "new": public / "new", "memory": "/proc/self/comm"}.items():
        (folder / name).symlink_to(target)
        job = client.submit(["echo", "x"], output=name, cwd=folder)
        job.wait()
        assert job.tasks()[0].message == f"cannot write to {folder / name}: Permission denied"
    assert (secret.read_text(), (public / "new").exists()) == ("of root", False)

    script = f"echo own; {until_exists('go')}; ln -sf {secret} out; touch swapped; sleep 600"
    job = client.submit(shell=script, output="out", cwd=folder)
    wait_until(lambda: job.logs() == b"own\n")
    assert (folder / "out").owner() == "nobody"
    (folder / "go").touch()
    wait_until((folder / "swapped").exists)
    assert job.logs() == b""


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        ("{indx}.out", "did you mean index"),
        ("slurm-%j.out", "is Slurm's"),
        ("logs/", "names no file"),
        ("a{", "is a brace"),
        ("/dev/stdout", "machine"),
    ],
)
def test_a_bad_name_is_refused(shared, pattern, words):
    assert words in shared.run("submit", "--output", pattern, "--", "true", code=2).stderr


@given(st.lists(st.sampled_from(["{", "}", "name", "{name}", "index", ":", "03", "/", "é"])), st.text())
def test_a_pattern_is_refused_or_keeps_a_name_in_its_folder(pieces, name):
    pattern = "".join(pieces).encode()
    try:
        patterns.check(pattern)
    except BadInput:
        return
    path = patterns.expand(pattern, patterns.Fields(1, name, 2, 3))
    assert (path.count(b"/"), b"\0" in path) == (pattern.count(b"/"), False)
    assert b".." not in path.split(b"/")


def test_idle_followers_ask_nothing_and_hear_at_once(shared, tmp_path, monkeypatch):
    held = shared.client.submit(
        shell=f"echo a; {until_exists(tmp_path / 'go')}; echo b >&2; sleep 1", hold=True
    )
    client, asked = Client(shared.credentials), []
    ask = client._connection.ask
    monkeypatch.setattr(
        client._connection, "ask", lambda it, *more, **rest: asked.append(it) or ask(it, *more, **rest)
    )
    subprocess.Popen(["sh", "-c", f"sleep 1; touch {tmp_path}/go"])
    held.release()
    assert list(client.job(held.id).stream(streams=["out", "err"], follow=True)) == [
        ("out", b"a\n"),
        ("err", b"b\n"),
    ]
    assert len(asked) < 14
