import csv
import io
import os
import signal
import subprocess
import sys
from collections import Counter
from itertools import accumulate

import pytest

from tests.harness import REPO, read_lines, until_exists, wait_until

EXIT_WITH_INFO = 'echo $UGPSM_DATAID >> ledger; exit "$UGPSM_DATAINFO"'


def test_the_example_equals_a_plain_count(shared, tmp_path):
    text = REPO / "docs" / "grid.md"
    env = shared.env | {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    printed = subprocess.check_output(
        [REPO / "examples/wordcount/run.sh", text, tmp_path], env=env, text=True
    )
    assert {word: int(count) for word, count in map(str.split, printed.splitlines())} == Counter(
        text.read_text().split()
    )
    assert [row.split(",")[3] for row in read_lines(tmp_path / "results.csv")] == [
        "node1",
        "node2",
        "node3",
    ] * 3


def test_each_subjob_runs_once_on_one_of_its_nodes(grid):
    choices = ["node1", "node2 node3", "127.0.0.3|node1", "*", ""]
    grid.start("".join(f"id{number},{choices[number % 5]}\n" for number in range(500)))
    grid.step("one", "echo $UGPSM_DATAID $GRIDDEN_MACHINE >> ledger")
    ran, data = dict(map(str.split, read_lines(grid.folder / "ledger"))), grid.data()
    assert len(read_lines(grid.folder / "ledger")) == len(ran) == 500
    assert data["id2"]["nodes"] == ["node3", "node1"]
    for id_, row in data.items():
        assert row["steps"]["one"]["node"] == ran[id_]
        assert ran[id_] in (row["nodes"] or ran.values())
    grid.step("two", "echo $UGPSM_DATAID $GRIDDEN_MACHINE >> again", "--same-node")
    assert dict(map(str.split, read_lines(grid.folder / "again"))) == ran


def test_all_info_values_arrive_intact(grid):
    values = [
        "007",
        "Osaka, west",
        'say "hi"',
        "$(touch no)",
        "大阪府",
        " spaced ",
        "two\nlines",
        "",
        "=1+1",
        "a;b\tc",
    ]
    values += [f"value {number}" for number in range(11, 33)]
    text = io.StringIO()
    csv.writer(text).writerow(["区画-1", "*", *values])
    grid.start(text.getvalue())
    grid.step("one", "env -0 > env")
    env = dict(pair.partition("=")[::2] for pair in (grid.folder / "env").read_text().split("\0"))
    assert [env["UGPSM_DATAINFO"], *(env[f"UGPSM_DATAINFO{n:02}"] for n in range(2, 33))] == values
    assert (env["UGPSM_DATAID"], env["GRIDDEN_GRID"], env["GRIDDEN_STEP"]) == ("区画-1", grid.name, "one")
    assert "GRIDDEN_PREVIOUS_EXIT" not in env
    (row,) = csv.reader(io.StringIO(grid.do("end", "--post", "cat").stdout))
    assert (row[:3], row[4:]) == (["区画-1", "normal", "0"], values)
    assert not grid.exists()


@pytest.mark.parametrize(
    ("options", "code", "states"),
    [
        (["--warn-above", 9], 0, "normal normal normal"),
        (["--error-above", 9], 10, "normal warning warning"),
        (["--error-above", 9, "--max-warnings", 1], 20, "normal warning warning"),
        (["--error-above", 4, "--max-errors", 1], 50, "normal warning error"),
        (["--max-errors", 1], 60, "normal error error"),
    ],
)
def test_thresholds_give_states_and_exit_codes(grid, options, code, states):
    grid.start("a,*,0\nb,*,4\nc,*,8\n")
    grid.step("one", EXIT_WITH_INFO, *options, code=code)
    assert grid.states("one") == states.split()


def test_results_are_inherited_and_a_rerun_redoes_only_what_failed(grid):
    ledger = grid.folder / "ledger"
    grid.start("a,*,0\nb,node2,4\nc,node3,8\n")
    first = f"[ -e fixed ] && UGPSM_DATAINFO=0; echo broke >&2; {EXIT_WITH_INFO}"
    grid.step("one", first, "--error-above", 4, code=60)
    grid.step("two", "echo $UGPSM_DATAID$GRIDDEN_PREVIOUS_EXIT >> second", code=40)
    assert grid.states("two") == ["normal", "warning", "noexec"]
    assert sorted(read_lines(grid.folder / "second")) == ["a0", "b4"]
    grid.step("three", "true", "--no-inherit")

    (line,) = [line for line in grid.do("show").stdout.splitlines() if "exit:8" in line]
    assert line.split()[:4] == ["c", "one", "error", "node3"]
    assert grid.cluster.run(*line.split("gridden")[1].split()).stdout == "broke\n"

    (grid.folder / "fixed").touch()
    ledger.unlink()
    grid.step("one", first, "--error-above", 4, code=10)
    assert read_lines(ledger) == ["c"]
    assert grid.states("two") == ["normal", "warning", "ready"]
    grid.step("one", first, "--all")
    assert (len(read_lines(ledger)), grid.states("two")) == (4, ["ready"] * 3)


def test_ctrl_c_cancels_and_end_refuses_while_a_step_runs(grid):
    grid.start("a,node1\nb,node1\n")
    running = grid.cluster.start(*grid.arguments("exec", "one", "--cpus", 2, "--", "sleep", 600))
    wait_until(lambda: grid.cluster.client.grid(grid.name).show().counts.get("one", {}).get("running"))
    assert grid.states("one") == ["running", "ready"]
    assert "still running" in grid.do("end", code=125).stderr
    assert "attached" not in running.stderr.readline().decode()
    running.send_signal(signal.SIGINT)
    assert running.wait(30) == 60
    assert grid.states("one") == ["cancel", "cancel"]


@pytest.mark.parametrize(
    ("rows", "code", "words"),
    [
        ("# nothing\n\n", 115, "no rows"),
        ("a,*\n\n,node1\n", 116, "line 3"),
        ("a,*\nb,*" + ",x" * 33, 116, "line 2: it has 33 info values"),
        ('a,*\nb,*,"open\nc,*\n', 116, "line 2"),
        ("a,*\nb,*\na,*\n", 117, "line 3: the data id a is also on line 1"),
        ("a,node1\nb,node9\n", 117, "line 2: there is no machine node9"),
    ],
)
def test_a_bad_placement_is_named_and_registers_nothing(grid, rows, code, words):
    assert words in grid.start(rows, code=code).stderr
    assert not grid.exists()


def test_the_codes_of_the_life_cycle(grid):
    assert "oops" in grid.do("start", "--pre", "echo a; echo oops >&2; exit 3", code=114).stderr
    grid.do("run", "--dataplace", "missing", "--", "true", code=114)
    grid.do("run", "--dataplace", "--", "true", code=114)
    grid.step("one", "true", code=88)
    assert "STEP is missing" in grid.do("exec", "--", "echo", "hi", code=2).stderr
    grid.do("end", code=88)
    grid.start("a\n")
    grid.start("a\n", code=87)
    grid.do("end", "--post", "[ -e fixed ]", code=1)
    assert grid.name in grid.cluster.run("grid", "list").stdout
    (grid.folder / "fixed").touch()
    grid.do("end", "--post", "[ -e fixed ]")
    grid.start("a\n")
    grid.do("remove")
    assert not grid.exists()


def test_run_keeps_the_property_after_too_many_errors_and_resumes(grid):
    options = ["--pre", "echo pre >> ledger; echo a; echo b", "--post", "echo $GRIDDEN_MACHINE >> ledger"]
    options += ["--shell", "echo $UGPSM_DATAID >> ledger; [ $UGPSM_DATAID = a ] || [ -e fixed ]"]
    grid.do("run", *options, code=60)
    (grid.folder / "fixed").touch()
    grid.do("run", *options)
    assert sorted(read_lines(grid.folder / "ledger")) == ["a", "b", "b", "node1", "pre"]
    assert not grid.exists()


def test_run_reads_the_masters_dataplace(lonely):
    (lonely.folder / "dataplace").write_text("a,node1\n")
    lonely.cluster.start_master("--dataplace-dir", lonely.folder).add_agents(1)
    assert lonely.do("run", "--dataplace", "--post", "cat", "--", "true").stdout == "a,normal,0,node1\n"


def test_a_lost_machine_gives_unknown_and_noexec(lonely):
    cluster = lonely.cluster.start_master("--lost-after", "3s").add_agents(2)
    lonely.start("a,node2\nb,node2\nc,node1 node2\n")
    script = "echo $UGPSM_DATAID >> ledger; [ $GRIDDEN_MACHINE = node1 ] || sleep 600"
    running = cluster.start(
        *lonely.arguments("exec", "one", "--cpus", 2, "--shell", script), cwd=lonely.folder
    )
    wait_until(lambda: len(read_lines(lonely.folder / "ledger")) == 2)
    cluster.kill("node2")
    assert running.wait(60) == 60
    assert lonely.states("one") == ["unknown", "noexec", "normal"]
    lonely.step("big", "true", "--cpus", 64, "--no-inherit", code=60)
    assert lonely.states("big") == ["noexec"] * 3


@pytest.mark.parametrize("victim", ["master", "command"])
def test_after_a_kill_in_each_phase_the_same_command_runs_nothing_twice(lonely, victim):
    cluster, ledger = lonely.cluster.start_master().add_agents(2), lonely.folder / "ledger"
    phases = [
        ("pre", 0, ["start", "--pre", f"echo pre >> ledger; {until_exists('pre')}; seq 8"]),
        (
            "1",
            60,
            [
                "exec",
                "one",
                "--shell",
                f"echo $UGPSM_DATAID >> ledger; {until_exists('1')}; [ $UGPSM_DATAID != 1 ]",
            ],
        ),
        ("post", 0, ["end", "--post", f"echo post >> ledger; {until_exists('post')}; cat > results"]),
    ]
    for mark, code, arguments in phases:
        first = cluster.start(*lonely.arguments(*arguments), cwd=lonely.folder)
        wait_until(lambda mark=mark: mark in read_lines(ledger))
        if victim == "master":
            cluster.kill("master")
        first.kill()
        (lonely.folder / mark).touch()
        if victim == "master":
            cluster.restart("master")
        else:
            cluster.client.wait([cluster.client.grids()[0].job])
        lonely.do(*arguments, code=code)
    assert sorted(read_lines(ledger)) == [*"12345678", "post", "pre"]
    assert [row.split(",")[1] for row in read_lines(lonely.folder / "results")] == ["error"] + ["normal"] * 7


def test_a_command_rides_out_a_restart_of_the_master(lonely):
    cluster = lonely.cluster.start_master().add_agents(2)
    lonely.start("".join(f"{number},node{number % 2 + 1}\n" for number in range(1000)))
    running = cluster.start(
        *lonely.arguments("exec", "one", "--shell", "echo $UGPSM_DATAID >> ledger"), cwd=lonely.folder
    )
    wait_until(lambda: len(read_lines(lonely.folder / "ledger")) > 200)
    cluster.restart("master")
    assert running.wait(60) == 0
    assert sorted(map(int, read_lines(lonely.folder / "ledger"))) == list(range(1000))


def test_any_machine_means_a_group_that_exists_and_one_that_can_take_it(lonely):
    lonely.cluster.start_master().add_agents(1, "--group", "lab")
    lonely.start("a,*\nb,node1\n")
    lonely.step("fits", "true")
    lonely.step("too-large", "true", "--gpus", 9, code=60)
    assert lonely.states("too-large") == ["noexec", "noexec"]


def test_max_running_holds_across_machines_and_a_restart(lonely):
    cluster, ledger = lonely.cluster.start_master().add_agents(3), lonely.folder / "ledger"
    lonely.start("".join(f"{number},node{number % 3 + 1}\n" for number in range(12)))
    script = f"echo 1 >> ledger; {until_exists('go')}; sleep 0.$((UGPSM_DATAID % 3 + 1)); echo -1 >> ledger"
    running = cluster.start(
        *lonely.arguments("exec", "one", "--max-running", 2, "--shell", script), cwd=lonely.folder
    )
    wait_until(lambda: len(read_lines(ledger)) == 2)
    cluster.restart("master")
    cluster.wait_connected("node1", "node2", "node3")
    (lonely.folder / "go").touch()
    assert running.wait(60) == 0
    assert max(accumulate(map(int, read_lines(ledger)))) == 2


def test_after_a_failed_post_the_same_run_redoes_what_failed(grid):
    options = ["--pre", "echo a", "--post", "grep normal", "--max-errors", 1, "--shell", "[ -e fixed ]"]
    grid.do("run", *options, code=50)
    (grid.folder / "fixed").touch()
    grid.do("run", *options)


def test_the_master_starts_after_a_stopped_step_was_removed_within_its_grace(lonely):
    cluster = lonely.cluster.start_master().add_agents(1)
    lonely.start("a\nb\nc\n")
    script = f"trap '' TERM; touch began; {until_exists('go')}"
    cluster.start(*lonely.arguments("exec", "one", "--grace", "10m", "--shell", script), cwd=lonely.folder)
    wait_until((lonely.folder / "began").exists)
    job = cluster.client.job(cluster.client.grids()[0].job)
    job.stop()
    lonely.do("remove")
    lonely.start("other\n")
    cluster.restart("master")
    (lonely.folder / "go").touch()
    assert job.wait(30).state == "stopped"
    lonely.step("one", "true")
    assert lonely.states("one") == ["normal"]
