"""The life of one cluster, from fresh hosts to the uninstall. Each test goes on from the one before.

It needs root and takes minutes, so only run.sh collects it.
"""

import re
import shlex
import shutil
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families

from gridden_core import VERSION
from tests.harness import check_out_first_release, until_exists, wait_until
from tests.rollout.lab import Lab

AWKWARD = 'it\'s "$HOME" \\ 100% #1 `id` 日本語 🙂'
CREDENTIALS = ".config/gridden/credentials.toml"
RUNNER_CGROUP = "/sys/fs/cgroup/system.slice/gridden-runner.service"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("lab"))
    for name in ("head", "node1", "node2"):
        lab.boot(name)
    node1 = {
        "gridden_agent_roles": ["slave", "ingress"],
        "gridden_agent_envsoft": {"note": AWKWARD, "cuda": "12.10"},
        "gridden_agent_resources": ["LICENCE:0:4"],
        "gridden_agent_ports": "21000-21003",
    }
    everywhere = {
        "gridden_users": ["user1"],
        "gridden_admins": ["admin1"],
        "gridden_agent_options": {"cpus": 2},
        "gridden_slurm_commands": True,
        "gridden_slurm_names": {"partitions": {"old": "default"}, "accounts": ["lab"]},
    }
    master = {"gridden_master_metrics": "127.0.0.1:9411"}
    lab.inventory = {
        "all": {"vars": everywhere},
        "gridden_master": {"hosts": {"head": master}},
        "gridden_agents": {"hosts": {"node1": node1, "node2": {}}},
    }
    return lab


def start_task(lab, machine, options="", then="exit 0"):
    """A running task, and a function that lets it go on and returns how it ended."""
    text = f"echo before; {until_exists('go-$GRIDDEN_JOBID')}; echo after; {then}"
    job = lab.gridden(f"submit --on {machine} {options} --shell {shlex.quote(text)}")
    wait_until(lambda: lab.gridden(f"logs {job}") == "before", 120)

    def finish():
        lab.guests[machine].sh(f"touch go-{job}", "user1")
        lab.gridden(f"wait {job}", check=False)
        return ending(lab, job)

    finish.job = job
    return finish


def ending(lab, job):
    (task,) = lab.json(f"tasks {job}")
    return task["result"], task["attempt"]


def pids(lab, *units):
    return {(name, unit): guest.unit(unit, "MainPID") for name, guest in lab.guests.items() for unit in units}


def test_one_command_makes_a_cluster_and_shows_no_key(lab):
    assert lab.play("site.yml", "-vvv") == {"head", "node1", "node2"}
    keys = [guest.sh("cat /etc/gridden/agent-key.toml") for guest in lab.guests.values()]
    keys += [lab.guests["head"].sh(f"cat {CREDENTIALS}", user) for user in ("user1", "admin1")]
    journals = "".join(guest.sh("journalctl") for guest in lab.guests.values())
    assert "ansible" in journals
    for key in keys:
        secret = tomllib.loads(key)["secret_key"]
        assert secret not in lab.output and secret not in journals


def test_the_variables_reach_the_machines(lab):
    machines = lab.machines()
    assert {name: (it["state"], it["ip"], it["roles"]) for name, it in machines.items()} == {
        "head": ("ready", lab.guests["head"].address, ["master"]),
        "node1": ("ready", lab.guests["node1"].address, ["slave", "ingress"]),
        "node2": ("ready", lab.guests["node2"].address, ["slave"]),
    }
    assert machines["node1"]["envsoft"] == {"note": AWKWARD, "cuda": "12.10"}
    assert ["LICENCE", "0", 4] in machines["node1"]["resources"]
    assert ["PORT", "21003", 1] in machines["node1"]["resources"]


def test_an_ordinary_user_runs_a_job_on_every_machine(lab):
    for name in lab.guests:
        assert lab.gridden(f"run --on {name} --shell 'echo $(id -un)@$(hostname)'") == f"user1@{name}"
    assert "FAIL" not in lab.gridden("doctor")


def test_a_script_of_slurms_runs_on_hosts_that_have_no_credentials(lab):
    head, steps = lab.guests["head"], "srun -l id -un | sort; scontrol show hostnames | sort"
    job = head.sh(f"sbatch --parsable --wait -p old -N2 --wrap '{steps}'", "user1")
    assert lab.gridden(f"logs {job}").splitlines() == ["0: user1", "1: user1", "node1", "node2"]
    assert head.sh(f"sacct -XnP -j {job} -o Partition,State,User", "user1") == "old|COMPLETED|user1"
    assert head.sh("srun -w node2 hostname", "user1") == "node2"


def test_a_users_task_reads_no_key_but_its_own(lab):
    search = "grep -rls secret_key /etc/gridden /var/lib/gridden /home /tmp; true"
    assert lab.gridden(f"run --on head --shell '{search}'") == f"/home/user1/{CREDENTIALS}"
    assert {(key["name"], key["role"]) for key in lab.json("key list", "admin1")} == {
        *((name, "agent") for name in lab.guests),
        *(("user1", "user"), ("admin1", "admin"), ("gridden", "admin")),
    }


def fetch(guest, port, path, host="localhost"):
    script = (
        "import urllib.request as r; "
        f"print(r.urlopen(r.Request('http://127.0.0.1:{port}{path}', headers={{'Host': '{host}'}})).read().decode())"
    )
    return guest.sh(f"python3 -c {shlex.quote(script)}", check=False)


def test_metrics_and_ingress_are_served(lab):
    families = text_string_to_metric_families(fetch(lab.guests["head"], 9411, "/metrics"))
    assert "gridden_machines" in {family.name for family in families}
    job = lab.gridden("submit --on node2 --ingress app.example.org --shell 'python3 -m http.server $PORT'")
    wait_until(lambda: "Directory listing" in fetch(lab.guests["node1"], 80, "/", "app.example.org"))
    lab.gridden(f"stop {job}")


def test_the_second_run_changes_nothing_even_on_a_full_machine(lab):
    before, finish = pids(lab, "master", "agent", "runner"), start_task(lab, "node1", "--cpus 2")
    queued = lab.gridden("submit --on node1 --cpus 2 -- true")
    assert lab.play() == set()
    assert pids(lab, "master", "agent", "runner") == before
    assert finish() == ("exit:0", 1)
    lab.gridden(f"wait {queued}")


def test_no_user_may_be_the_service_account(lab):
    assert lab.play("site.yml", "-e", '{"gridden_users": ["gridden"]}', check=False) == set()
    assert "could read the master's keys" in lab.output


def test_adding_a_host_touches_no_other(lab):
    before = pids(lab, "master", "agent", "runner")
    lab.boot("node3")
    lab.inventory["gridden_agents"]["hosts"]["node3"] = {}
    lab.inventory["gridden_login"] = {"hosts": {"head": {}, "node3": {}}}
    assert lab.play() == {"node3"}
    assert lab.guests["node3"].sh("gridden run --on node3 -- hostname", "user1") == "node3"
    assert pids(lab, "master", "agent", "runner").items() >= before.items()


def test_a_task_outlives_an_upgrade_and_a_restart_of_both_daemons(lab):
    node1, node2 = lab.guests["node1"], lab.guests["node2"]
    finish, runner = start_task(lab, "node1", then="exit 7"), node1.unit("runner", "MainPID")
    lab.edit("core/gridden_core/__init__.py", r'VERSION = ".*"', 'VERSION = "99.0.0"')
    assert lab.play() == set(lab.guests)
    assert {machine["version"] for machine in lab.machines().values()} == {"99.0.0"}
    lab.guests["head"].sh("systemctl restart gridden-master")
    node1.sh("systemctl restart gridden-agent")

    def runs_the_new_runner(guest):
        return "99.0.0" in guest.sh(f"ps -o args= {guest.unit('runner', 'MainPID')}", check=False)

    assert runs_the_new_runner(node2)
    assert node1.unit("runner", "MainPID") == runner
    assert finish() == ("exit:7", 1)
    assert lab.gridden(f"logs {finish.job}") == "before\nafter"
    wait_until(lambda: runs_the_new_runner(node1))
    assert lab.gridden("run --on node1 -- echo new") == "new"


def test_a_mistake_in_an_option_is_named(lab):
    lab.play("site.yml", "--limit", "node2", "-e", '{"gridden_agent_options": {"cpu": 2}}', check=False)
    assert "has the unknown key cpu" in lab.output


def test_an_agent_of_another_protocol_says_so_and_can_be_rolled_back(lab):
    node2, wire = lab.guests["node2"], "core/gridden_core/wire.py"
    lab.edit(wire, r"\nPROTOCOL = ", "\nPROTOCOL = 100 + ")
    lab.play("site.yml", "--limit", "node2", check=False)
    assert "the master speaks protocol" in lab.output
    assert len(node2.sh("ls /opt/gridden").split()) == 2  # the first release has gone
    lab.edit(wire, r"100 \+ ", "")
    assert lab.play("site.yml", "--limit", "node2") == {"node2"}


def test_a_host_is_removed_once_its_tasks_have_ended(lab):
    finish = start_task(lab, "node2")
    with ThreadPoolExecutor() as pool:
        removal = pool.submit(lab.play, "remove-host.yml", "-e", "gridden_remove=node2")
        wait_until(lambda: removal.done() or lab.machines()["node2"]["state"] == "draining", 120)
        assert finish() == ("exit:0", 1)
        assert removal.result() == {"node2"}
    assert "node2" not in {*lab.machines(), *(key["name"] for key in lab.json("key list", "admin1"))}
    assert leftovers(lab.guests["node2"]) == ["/var/lib/gridden"]
    assert lab.gridden(f"logs {finish.job}").split() == ["before", "after"]


def test_a_host_rejoins_after_a_reboot_and_has_cgroups(lab):
    lab.guests["node3"].reboot_on_its_own_kernel()
    assert lab.gridden("run --on node3 -- uname -r").endswith("-cloud-amd64")
    assert lab.machines()["node3"]["enforcement"] == "cgroup"


def test_the_kernel_ends_a_task_that_is_over_its_memory_and_no_other(lab):
    neighbour = start_task(lab, "node3", "--mem 100M")
    hog = "dd if=/dev/zero of=/dev/null count=1 bs=%dM"
    # A shell that would hide its child's death, and memory that no process holds.
    for text in (f"exec {hog % 200}", f"{hog % 200}; true", "head -c 200M /dev/zero >/dev/shm/hog"):
        job = lab.gridden(f"submit --on node3 --mem 50M --shell '{text}'")
        lab.gridden(f"wait {job}", check=False)
        assert ending(lab, job) == ("oom", 1)
    assert "Memory cgroup out of memory" in lab.guests["node3"].sh("dmesg; rm /dev/shm/hog")
    lab.gridden(f"run --on node3 --mem 50M -- {hog % 30}")
    assert neighbour() == ("exit:0", 1)


def test_tasks_share_a_core_by_their_cpus(lab):
    node3 = lab.guests["node3"]
    spin = "--shell 'while :; do :; done'"
    jobs = [lab.gridden(f"submit --on node3 {it} {spin}") for it in ("--cpus 0.5", "--cpus 1.5 --mem 50M")]

    def used_s():
        lines = node3.sh(
            f"cd {RUNNER_CGROUP}; for t in task-*; do echo $(cat $t/cpu.weight $t/cpu.stat); done"
        )
        return {int(it[0]): int(it[2]) / 1e6 for it in map(str.split, lines.splitlines()) if it}

    wait_until(lambda: used_s().keys() == {50, 150})
    before = used_s()
    after = wait_until(lambda: (now := used_s())[150] > before[150] + 10 and now, 300)
    ratio = (after[150] - before[150]) / (after[50] - before[50])
    print(f"1.5 cores got {ratio:.2f} times the time of 0.5")
    assert ratio == pytest.approx(3, rel=0.2)
    for job in jobs:
        lab.gridden(f"stop {job}")
        lab.gridden(f"wait {job}", check=False)


def test_no_cgroup_is_left_behind(lab):
    node3 = lab.guests["node3"]
    lab.gridden("run --on node3 --mem 20M --array 1-50 --shell 'env -i setsid sleep 1000 &'")
    lab.gridden("run --on node3 --array 1-300 --shell 'test $((GRIDDEN_INDEX % 50)) != 0 || sleep 1'")
    lab.gridden("run --on node3 --mem 20M -- no-such-program", check=False)
    assert not node3.sh("ps -o pid= -C sleep; true")
    wait_until(lambda: node3.sh(f"cd {RUNNER_CGROUP}; ls -d */") == "gridden-runner/")


def test_the_unit_and_logind_leave_a_task_its_limits_and_its_shared_memory(lab):
    node3 = lab.guests["node3"]
    assert lab.gridden("run --on node3 --shell 'ulimit -Hs; ulimit -Hl'").split() == ["unlimited"] * 2
    logind = "org.freedesktop.login1 /org/freedesktop/login1 org.freedesktop.login1.Manager"
    assert node3.sh(f"busctl get-property {logind} RemoveIPC") == "b false"


def test_a_killed_runner_comes_back_with_cgroups(lab):
    node3, finish = lab.guests["node3"], start_task(lab, "node3", "--mem 50M")
    node3.sh(f"kill -KILL {node3.unit('runner', 'MainPID')}")
    assert finish() == ("lost", 1)
    assert lab.gridden("run --on node3 --mem 50M -- cat /proc/self/cgroup").split("/")[-1].startswith("task-")


def test_a_dead_host_is_removed_too(lab):
    lab.guests.pop("node3").halt()
    lab.play("remove-host.yml", "-e", "gridden_remove=node3")
    assert lab.machines().keys() == {"head", "node1"}
    del lab.inventory["gridden_agents"]["hosts"]["node3"], lab.inventory["gridden_login"]


def leftovers(guest):
    """Files and processes."""
    files = "find /etc /opt /usr/local /var/lib /home -name '*gridden*' -prune"
    return guest.sh(f"{files}; ps -eo comm= -o args= | grep '/opt/gridde[n]'", check=False).splitlines()


def test_a_reinstall_finds_the_jobs_and_keys_and_a_purge_leaves_nothing(lab):
    job = lab.gridden("submit --on node1 -- echo kept")
    lab.gridden(f"wait {job}")
    lab.play("uninstall.yml")
    assert leftovers(lab.guests["node1"]) == ["/var/lib/gridden"]
    lab.play()
    assert lab.gridden(f"logs {job}") == "kept"
    lab.play("uninstall.yml", "-e", "gridden_purge=true")
    assert [leftovers(guest) for guest in lab.guests.values()] == [[], [], []]


def test_the_upgrade_from_the_first_release_drains_by_itself_and_costs_no_task(lab):
    present, lab.checkout = lab.checkout, check_out_first_release(lab.folder / "first")
    lab.inventory["gridden_master"]["hosts"]["head"]["gridden_master_options"] = {"lost-after": "5s"}
    lab.play()
    finish = start_task(lab, "node1", then="exit 7")
    service = lab.gridden("submit --service --on head -- sleep 9999")
    waiting = lab.gridden("submit --on node1 --cpus 2 -- true")
    lab.checkout = present
    with ThreadPoolExecutor() as pool:
        upgrade = pool.submit(lab.play)
        listing = "machines --json"
        wait_until(
            lambda: upgrade.done() or lab.gridden(listing, check=False).count('"upgrading": true') == 2, 600
        )
        with pytest.raises(TimeoutError):
            upgrade.result(timeout=40)
        assert finish() == ("exit:7", 1)
        upgrade.result()
    assert "head takes no new work while services run" in lab.output
    lab.gridden(f"wait {waiting}")
    assert [(task["state"], task["attempt"]) for task in lab.json(f"tasks {service}")] == [("running", 1)]
    lab.guests["head"].sh("systemctl restart gridden-runner")
    wait_until(
        lambda: (
            [(task["state"], task["attempt"]) for task in lab.json(f"tasks {service}")] == [("running", 2)]
        )
    )
    assert {machine["state"] for machine in lab.machines().values()} == {"ready"}
    lab.play("uninstall.yml", "-e", "gridden_purge=true")


def test_the_steps_by_hand_make_a_cluster(lab):
    head, node1 = lab.guests["head"], lab.guests["node1"]
    section = (lab.checkout / "docs/install.md").read_text().partition("## By hand")[2]
    _, units, master, agent = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)
    # The first step needs a package index, which guests do not reach.
    program = "sh ansible/roles/gridden/files/install.sh python3 /opt/gridden/1"
    bundle = next(lab.checkout.glob(f"dist/ansible/{VERSION}-*/*.zip"))
    for guest in (head, node1):
        shutil.copytree(lab.checkout / "ansible", guest.root / "root/ansible")
        (guest.root / "opt/gridden").mkdir()
        shutil.copy(bundle, guest.root / "opt/gridden/1.zip")
        guest.sh(f"set -e\n{program}\n{units}")
    head.sh(f"set -e\n{master}")
    shutil.copy(head.root / "root/node1.toml", node1.root / "etc/gridden/agent-key.toml")
    node1.sh(f"set -e\n{agent}")
    assert lab.gridden("run -- hostname") == "node1"
