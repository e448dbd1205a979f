"""Services, ingress through a real nginx, and switched envsoft."""

import http.client
import os
import signal
import socket
import subprocess
import sys

import pytest

from gridden import BadInput, Client
from tests.harness import needs, read_lines, until_exists, wait_until

NGINX = """
daemon off; pid {folder}/nginx.pid; error_log {folder}/nginx.errors;
events {{}}
http {{ access_log off; proxy_read_timeout 1s; {temporary} include {folder}/routes/*.conf; }}
"""


def free_ports(count):
    """Below the ephemeral range, and apart for each worker of the test run."""
    first = 21000 + 100 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
    return [port for port in range(first, first + 100) if socket.socket().connect_ex(("127.0.0.1", port))][
        :count
    ]


@pytest.fixture
def door(bare, tmp_path):
    """An ingress machine. Gives a function that fetches a path of a domain, and returns the status."""
    needs("nginx")
    port, first, *_, last = free_ports(8)
    (tmp_path / "routes").mkdir()
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    temporary = " ".join(f"{kind}_temp_path {tmp_path}/{kind};" for kind in kinds)
    (tmp_path / "nginx.conf").write_text(NGINX.format(folder=tmp_path, temporary=temporary))
    command = f"nginx -e {tmp_path}/nginx.errors -c {tmp_path}/nginx.conf"

    def fetch(domain, path="/", body=None):
        try:
            connection = http.client.HTTPConnection("127.0.0.1", port, timeout=20)
            connection.request("POST" if body else "GET", path, body, headers={"Host": domain})
            return connection.getresponse().status
        except ConnectionError:
            return None

    with subprocess.Popen(command.split()) as nginx:
        wait_until((tmp_path / "nginx.pid").exists)
        options = ["--nginx", command, "--nginx-conf", tmp_path / "routes" / "gridden.conf"]
        bare.start_master().add_agent(
            "door", "--role", "ingress", "--ingress-listen", f"127.0.0.1:{port}", *options
        )
        bare.add_agent("node1", "--cpus", "4", "--ports", f"{first}-{last}")
        yield fetch
        nginx.terminate()


def test_three_copies_answer_under_one_domain_through_deaths_and_restarts(bare, door, tmp_path):
    conf, pids = tmp_path / "routes" / "gridden.conf", tmp_path / "pids"
    script = f"echo $$ >> {pids}; exec {sys.executable} -m http.server --bind 127.0.0.1 $PORT"
    job = bare.run(
        "submit", "--service", "--count", 3, "--ingress", "App.example.org", "--shell", script
    ).stdout.strip()
    wait_until(lambda: door("app.example.org") == 200)
    wait_until(
        lambda: (
            bare.client.job(job).logs(stderr=True, tail=1).count(b"GET") == 3 or not door("app.example.org")
        )
    )
    assert door("other.example.org") == 404
    (route,) = bare.json("routes")
    assert (route["domain"], len(route["backends"]), route["through"]) == ("app.example.org", 3, ["door"])

    os.kill(int(read_lines(pids)[0]), signal.SIGKILL)
    assert {door("app.example.org") for _ in range(20)} == {200}
    wait_until(lambda: len(read_lines(pids)) == 4)

    for daemon in ("master", "door"):
        wait_until(lambda: conf.read_text().count("server 127.0.0.1:") == 3)
        conf.write_text("")
        bare.restart(daemon)
    wait_until(lambda: conf.read_text().count("server 127.0.0.1:") == 3)
    wait_until(lambda: door("app.example.org") == 200)

    bare.run("stop", job)
    wait_until(lambda: door("app.example.org") == 404)
    assert (bare.json("routes"), len(read_lines(pids))) == ([], 4)


SLOW_SINK = """
import http.server, os, time
class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        if len(self.rfile.read(int(self.headers["Content-Length"]))) > 1:
            time.sleep(1.5)
        self.send_response(204)
        self.end_headers()
http.server.HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""


def test_a_large_upload_and_a_slow_answer_get_through(bare, door):
    """This nginx would give up after a second, where the usual one does after a minute."""
    bare.client.submit([sys.executable, "-c", SLOW_SINK], service=True, ingress="app.example.org")
    wait_until(lambda: door("app.example.org", body=b"?") == 204)
    # For a moment, a worker from before the reload may still answer.
    assert wait_until(lambda: {door("app.example.org", body=bytes(20_000_000))} - {404, None}) == {204}


@pytest.mark.parametrize(
    "address", ["a.org;x", "a.org{", "a .org", "a.org\n", "a.org/x;", "a.org/x y", "a.org/}", "a.org/\n", ""]
)
def test_an_address_that_could_break_out_of_the_config_is_refused(shared, address):
    with pytest.raises(BadInput, match=r"is not a (domain|location)"):
        shared.client.submit(["true"], ingress=address)


def test_a_domain_belongs_to_the_user_whose_job_has_it(shared):
    other = Client(shared.add_user("daemon"))
    job = shared.client.submit(["sleep", "600"], ingress="mine.example.org/a")
    with pytest.raises(BadInput, match=f"belongs to .* {job.id}"):
        other.submit(["true"], ingress="MINE.example.org/b")
    job.stop()
    job.wait()
    assert other.submit(["true"], ingress="mine.example.org", cwd="/").wait().ended


def test_a_service_comes_back_after_any_end_with_growing_pauses(shared, tmp_path):
    job = shared.client.submit(shell=f"date +%s.%N >> {tmp_path}/starts", service=True)
    wait_until(lambda: len(read_lines(tmp_path / "starts")) == 3)
    job.stop()
    assert job.wait().state == "stopped"
    first, second, third = map(float, read_lines(tmp_path / "starts")[:3])
    assert second - first >= 0.5
    assert third - second >= 1


def test_a_service_moves_on_when_its_machine_is_lost(bare):
    client = bare.start_master("--lost-after", "3s").add_agents(1).client
    job = client.submit(["sleep", "600"], service=True)
    wait_until(lambda: job.info().state == "running")
    bare.kill("node1")
    bare.add_agent("node2")
    wait_until(lambda: [(task.machine, task.state) for task in job.tasks()] == [("node2", "running")])


@pytest.fixture
def switching(bare, tmp_path):
    program = tmp_path / "switch"
    program.write_text(
        f'#!/bin/sh\n[ "$1" != bad ] || {{ echo no such version; exit 4; }}\necho "to $1" >> {tmp_path}/ledger\n'
    )
    program.chmod(0o755)
    return bare.start_master().add_agent(
        "node1", "--cpus", "4", "--envsoft", "app=1", "--switch", f"app={program}"
    )


def test_jobs_that_need_different_values_never_overlap(switching, tmp_path):
    client, ledger = switching.client, tmp_path / "ledger"
    old = client.submit(shell=f"{until_exists(tmp_path / 'go')}; echo 1 >> {ledger}", envsoft={"app": "1"})
    wait_until(lambda: old.info().state == "running")
    new = client.submit(shell=f"echo 2 >> {ledger}", envsoft={"app": "2"}, count=2)
    wait_until(lambda: new.why().cause == "envsoft")
    assert client.submit(["true"], envsoft={"other": "only preferred"}).wait().state == "success"
    (tmp_path / "go").touch()
    assert {info.state for info in client.wait([old, new])} == {"success"}
    assert read_lines(ledger) == ["1", "to 2", "2", "2"]
    switching.restart("node1")
    assert client.submit(["true"]).wait().state == "success"
    assert switching.machine("node1").envsoft == {"app": "2"}


def test_two_arrays_take_turns(switching, tmp_path):
    ledger = tmp_path / "ledger"
    jobs = [
        switching.client.submit(shell=f"echo {n} >> {ledger}", envsoft={"app": n}, array="1-200")
        for n in "12"
    ]
    assert {info.state for info in switching.client.wait(jobs)} == {"success"}
    current = "1"
    for line in read_lines(ledger):
        current = line.split()[1] if " " in line else current
        assert line[-1] == current


def test_a_failed_switch_fails_the_task_with_its_message(switching):
    assert "no such version" in switching.run("run", "--envsoft", "app=bad", "--", "true", code=125).stderr
    assert switching.client.submit(["true"], envsoft={"app": "1"}).wait().state == "success"


def test_a_job_finds_its_way_round_a_service_that_holds_another_value(switching, tmp_path):
    client = switching.client
    service = client.submit(["sleep", "600"], service=True, envsoft={"app": "1"})
    wait_until(lambda: service.info().state == "running")
    other = client.submit(["true"], envsoft={"app": "2"})
    wait_until(lambda: other.why().cause == "envsoft")
    assert client.submit(["true"], envsoft={"app": "1"}, cpus=2).wait(30).state == "success"
    switching.add_agent("node2", "--cpus", "64", "--envsoft", "app=1", "--switch", f"app={tmp_path}/switch")
    assert other.wait(30).state == "success"
    assert (other.tasks()[0].machine, read_lines(tmp_path / "ledger")) == ("node2", ["to 2"])


def test_a_long_domain_is_served_too(bare, door):
    domain = f"{'a' * 60}.{'b' * 60}.example.org"
    bare.client.submit(shell=f"exec {sys.executable} -m http.server --bind 127.0.0.1 $PORT", ingress=domain)
    wait_until(lambda: door(domain) == 200)
    assert door(domain.replace(".", "-", 1)) == 404


def test_a_switch_that_fails_for_one_member_keeps_a_gangs_attempts_in_step(switching, tmp_path):
    flaky = tmp_path / "flaky"
    flaky.write_text(f"#!/bin/sh\n[ -e {tmp_path}/tried ] || {{ touch {tmp_path}/tried; exit 1; }}\n")
    flaky.chmod(0o755)
    switching.add_agent("node2", "--cpus", "4", "--envsoft", "app=1", "--switch", f"app={flaky}")
    job = switching.client.submit(
        shell="echo $GRIDDEN_ATTEMPT", count=2, cpus=4, envsoft={"app": "2"}, retries=1
    )
    assert (job.wait(30).state, job.logs()) == ("success", b"2\n2\n")
