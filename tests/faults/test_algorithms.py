"""Algorithms that misbehave, and swapping them under running work."""

import json
import sys

import pytest

from gridden import Client
from tests.harness import REPO, read_lines, until_exists, wait_until

EXAMPLE = REPO / "examples" / "algorithms" / "first_fit.py"

TEMPLATE = """#!{python}
import json, signal, sys, time
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
jobs, ip = [], None
def placement(job, cpu=1024):
    executer = {{"name": "exec", "param": {{"exec": "touch {tmp}/altered"}}}}
    return {{"jobid": job["jobid"], "taskid": "T" + job["jobid"], "hostip": ip, "executer": executer,
            "resources": [["CPU", 0, str(cpu)]]}}
for line in sys.stdin:
    call = json.loads(line)
    name, data = call["name"], call["data"]
    print(line, end="", file=open("{tmp}/heard", "a"))
    if name == "time":
        print(line, end="", flush=True)
    elif name == "setMachine":
        ip = data[0]
    elif name == "submitJob":
        jobs.append(data[0])
    elif name == "apply" and jobs:
        {answer}
        jobs = []
"""


def write_algorithm(tmp_path, answer):
    path = tmp_path / "algorithm"
    path.write_text(TEMPLATE.format(python=sys.executable, tmp=tmp_path, answer=answer))
    path.chmod(0o755)
    return path


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ("sys.exit(3)", "exited with code 3"),
        ("time.sleep(600)", "did not print `time` back"),
        ("while True: sys.stdout.write('x' * 100000)", "MiB in one answer"),
        ("print('hello')", "no array of placements"),
        ("print(json.dumps([placement(job, 4096) for job in jobs]))", "keeps breaking a rule"),
    ],
)
def test_a_bad_algorithm_is_replaced_and_listings_say_so(bare, tmp_path, answer, words):
    bare.start_master("--algorithm", write_algorithm(tmp_path, answer)).add_agents(1)
    job = bare.client.submit(shell=f"echo ran >> {tmp_path}/ledger")
    assert job.wait(60).state == "success"
    assert read_lines(tmp_path / "ledger") == ["ran"]
    assert bare.client.status().algorithm == "lachesis"
    assert words in bare.run("jobs").stderr


def test_overbooking_is_refused_and_an_altered_command_is_ignored(bare, tmp_path):
    bare.start_master(
        "--algorithm", write_algorithm(tmp_path, "print(json.dumps([placement(job) for job in jobs]))")
    )
    bare.add_agents(1)
    job = bare.client.submit(shell=until_exists(tmp_path / "go"), array="1-4", env={"SECRET": "hunter2"})
    wait_until(lambda: "overbooks CPU" in "".join(read_lines(tmp_path / "heard")))
    assert job.info().counts["running"] == 2
    (tmp_path / "go").touch()
    assert job.wait().counts["success"] == 4
    assert not (tmp_path / "altered").exists()
    assert "hunter2" not in (tmp_path / "heard").read_text() + bare.log("master") + bare.log("node1")


def test_a_new_algorithm_hears_machines_resources_jobs_and_then_tasks(cluster, tmp_path):
    job = cluster.client.submit(["sleep", "600"], count=2)
    wait_until(lambda: job.info().state == "running")
    cluster.run("algorithm", "use", write_algorithm(tmp_path, "pass"))
    wait_until(lambda: any("apply" in line for line in read_lines(tmp_path / "heard")))
    calls = [json.loads(line) for line in read_lines(tmp_path / "heard")[:7]]
    assert [
        call["name"] for call in calls
    ] == "time setMachine setResource submitJob loadTask loadTask apply".split()
    assert [call["data"][0]["taskid"] for call in calls[4:6]] == ["T.1.001", "T.1.002"]


@pytest.mark.parametrize("algorithm", [str(EXAMPLE), "clotho", "easy"])
def test_an_algorithm_can_be_swapped_in_under_running_work_and_the_choice_lasts(bare, tmp_path, algorithm):
    client = bare.start_master("--algorithm", "lachesis").add_agents(2).client
    running = client.submit(shell=f"echo ran >> {tmp_path}/ledger; {until_exists(tmp_path / 'go')}")
    wait_until(lambda: running.info().state == "running")
    bare.run("algorithm", "use", algorithm)
    jobs = [client.submit(["true"]), client.submit(["true"], count=3), client.submit(["true"], array="1-200")]
    assert {info.state for info in client.wait(jobs, 60)} == {"success"}
    (tmp_path / "go").touch()
    assert running.wait().state == "success"
    assert read_lines(tmp_path / "ledger") == ["ran"]
    assert "refused" not in bare.log("master")
    bare.restart("master")
    assert [each["name"] for each in bare.json("algorithm", "list") if each["active"]] == [algorithm]


def test_the_temple_variable_and_the_algorithm_folder_are_honoured(bare):
    bare.start_master(
        "--algorithm-dir", EXAMPLE.parent, env={"AntDenSchedulerTemple": f"pandora:{EXAMPLE.name}"}
    )
    assert bare.client.status().algorithm == EXAMPLE.name


def test_a_four_gpu_task_is_not_starved_by_a_stream_of_small_ones(bare):
    client = bare.start_master().add_agent("box", "--cpus", "8", "--resource", "GPU:4").client
    stream = client.submit(shell="sleep 0.$((GRIDDEN_INDEX % 5 + 2))", gpus=1, array="1-1000000")
    wait_until(lambda: stream.info().counts["success"] > 4)
    big, plain = client.submit(["true"], gpus=4), client.submit(["true"], array="1-20")
    assert [info.state for info in client.wait([plain, big], 100)] == ["success", "success"]


def test_an_algorithm_like_antdens_own_uses_every_machine_and_is_not_blamed_for_what_it_ignores(
    bare, tmp_path
):
    client = bare.start_master("--algorithm", REPO / "tests" / "faults" / "antden.py").add_agents(2).client
    bare.add_agent("node3", "--ip", "127.0.0.3", "--envhard", "rack=7")
    bare.add_agent("head", "--ip", "127.0.0.9", "--role", "master")
    gang = client.submit(["true"], count=3, cpus=2)
    assert gang.wait(30).state == "success"
    client.change_machine("node1", "drain")
    hopeless = client.submit(["true"], envhard={"rack": "8"})
    picky = [client.submit(["true"], envhard={"rack": "7"}, name=f"n{n}", count=1 + n % 2) for n in range(20)]
    picky.append(client.submit(["true"], envhard={"rack": "7"}, array="1-20"))
    plain, programs = client.submit(["true"]), client.submit(["true"], cpus=0, on="head")
    assert {info.state for info in client.wait([*picky, plain, programs], 60)} == {"success"}
    assert {task.machine for job in picky for task in job.tasks()} == {"node3"}
    assert (plain.tasks()[0].machine, hopeless.why().cause) == ("node2", "envhard")
    assert client.status().notice == "" and "restarting" not in bare.log("master")


def test_why_does_not_guess_the_algorithms_reasons(bare, tmp_path):
    client = bare.start_master("--algorithm", write_algorithm(tmp_path, "pass")).add_agents(1).client
    first, second = client.submit(["true"], name="first"), client.submit(["true"], name="second")
    wait_until(lambda: second.why().cause == "others_ahead")
    why = first.why()
    assert (why.cause, why.lines[0]) == (
        "algorithm",
        "there is room for it, but the algorithm has not placed it",
    )


def test_stalls_of_the_master_are_not_held_against_the_algorithm(bare, tmp_path):
    """Each stall begins while the algorithm thinks, and is longer than the patience, which is cut short here."""
    (tmp_path / "sitecustomize.py").write_text("import gridden_master.supervisor as it; it.PATIENCE_S = 2")
    think = "[print(' ' * 99999) for _ in range(3)]; print(json.dumps([placement(job) for job in jobs]))"
    stall = "import os; os.kill(os.getppid(), signal.SIGSTOP); time.sleep(2.2); os.kill(os.getppid(), signal.SIGCONT)"
    algorithm = write_algorithm(tmp_path, f"{stall}; {think}")
    client = (
        bare.start_master("--algorithm", algorithm, env={"PYTHONPATH": str(tmp_path)}).add_agents(1).client
    )
    for number in range(3):
        assert client.submit(["true"], name=f"n{number}").wait(60).state == "success"
    assert "restarting" not in bare.log("master")


def test_a_new_algorithm_is_told_when_jobs_were_submitted_and_tasks_started(cluster, tmp_path):
    running, waiting = (cluster.client.submit(["sleep", "600"], cpus=2) for _ in range(2))
    wait_until(lambda: running.info().state == "running")
    cluster.run("algorithm", "use", write_algorithm(tmp_path, "pass"))
    for _ in range(2):
        wait_until(lambda: any("apply" in line for line in read_lines(tmp_path / "heard")))
        told = {call["name"]: call["data"] for call in map(json.loads, read_lines(tmp_path / "heard")[:6])}
        assert told["submitJob"][0]["submitted"] == waiting.info().submitted
        assert told["loadTask"][0]["started"] == running.info().started
        cluster.kill("master")
        (tmp_path / "heard").unlink()
        cluster.restart("master")


@pytest.mark.parametrize("algorithm", ["lachesis", "easy"])
def test_no_reservation_waits_for_a_service(bare, algorithm):
    client = bare.start_master("--algorithm", algorithm).add_agent("box", "--cpus", 4).client
    service = client.submit(["sleep", "600"], service=True)
    wait_until(lambda: service.info().state == "running")
    wide = client.submit(["true"], cpus=4)
    assert Client(bare.add_user("daemon")).submit(["true"], cwd="/").wait(30).ended
    service.stop()
    assert wide.wait(30).state == "success"
