"""The kernel's device filter, on made-up device nodes. Those of /dev/zero and its like stand for cards."""

import os
import subprocess

import pytest

from gridden import Client
from tests.gpus.stand_in import card, cards, mig_slice, process
from tests.harness import needs, read_lines, wait_until

NODES = {"nvidia0": 5, "nvidia1": 7, "nvidia-caps/nvidia-cap7": 8, "nvidia-caps/nvidia-cap9": 9}
OPENS = "cd /dev; echo $CUDA_VISIBLE_DEVICES $(for it in {}; do (: < $it) 2> /dev/null && echo $it; done)"


@pytest.fixture(params=["v1", "v2"])
def confined(request, host):
    """A command prefix that gives an agent the nodes, and a cgroup of this test's own in one hierarchy alone."""
    needs("unshare", "mount", root=True)
    folder = host.cluster.home / "cgroups"
    folder.mkdir()
    mount = f"mount -t {'cgroup2' if request.param == 'v2' else 'cgroup -o devices'} none {folder}"
    own = folder / f"gridden-test-{os.getpid()}"
    in_namespace = ["unshare", "--mount", "sh", "-ec"]
    if subprocess.run([*in_namespace, f"{mount}; mkdir {own}"], check=False).returncode:
        needs(f"cgroup {request.param}")
    script = f"""
        umount --lazy /sys/fs/cgroup; {mount}; echo $$ > {own}/cgroup.procs
        mount -t tmpfs none /dev; mkdir /dev/nvidia-caps; mknod -m 666 /dev/null c 1 3
        {"; ".join(f"mknod -m 666 /dev/{name} c 1 {minor}" for name, minor in NODES.items())}
        mount -t tmpfs none /proc/driver; mkdir /proc/driver/nvidia-caps
        echo 'gpu1/gi3/access 7 gpu1/gi4/access 9' | xargs -n 2 > /proc/driver/nvidia-caps/mig-minors
        exec "$@"
    """
    yield [*in_namespace, script, "sh"]
    host.cluster.kill("box")
    os.kill(host.cluster.runner_pid("box"), 15)
    # This fails if the runner leaves a cgroup or a process behind.
    wait_until(lambda: not subprocess.run([*in_namespace, f"{mount}; rmdir {own}"], check=False).returncode)


def opened(client, nodes="nvidia0 nvidia1", **options):
    job = client.submit(shell=OPENS.format(nodes), cwd="/", **options)
    assert job.wait(45).state == "success"
    return sorted(job.logs().decode().splitlines())


def test_a_task_can_open_only_the_cards_of_its_job_and_cuda_counts_those(host, confined):
    host.start(*cards(2), prefix=confined)
    user = Client(host.cluster.add_user("nobody"))

    assert host.machine().device_filter
    assert opened(user) == [""]
    assert opened(user, gpus=2) == ["0,1 nvidia0 nvidia1"]
    assert opened(user, gpus=1, count=2) == ["0 nvidia0 nvidia1", "1 nvidia0 nvidia1"]
    holder = user.submit(["sleep", "600"], gpus=1, cwd="/")
    wait_until(lambda: holder.info().state == "running")
    free = next(gpu.id for gpu in host.machine().gpus if not gpu.jobs)
    assert set(opened(user, gpus=1, array="1-30")) == {f"0 nvidia{free}"}
    step = holder.exec(shell=OPENS.format("nvidia0 nvidia1"))
    assert step.stdout.decode() == f"0 nvidia{1 - int(free)}\n"
    holder.stop()


def test_a_slice_is_closed_to_the_tasks_of_its_neighbour(host, confined):
    slices = [mig_slice(name, "GPU-cut") for name in ("MIG-a", "MIG-b")]
    host.start(card("GPU-whole", 0), card("GPU-cut", 1, mig=True), *slices, prefix=confined)

    (said,) = opened(host.cluster.client, "nvidia0 nvidia1 nvidia-caps/*", gpu_model="mig")
    assert said in ("MIG-a nvidia1 nvidia-caps/nvidia-cap7", "MIG-b nvidia1 nvidia-caps/nvidia-cap9")


def test_with_no_filter_a_card_that_a_task_takes_is_withheld_and_its_job_is_named(host, tmp_path):
    host.start(*cards(2))
    job = host.cluster.client.submit(shell=f"sleep 600 & echo $! > {tmp_path}/pid; wait", gpus=1)
    (pid,) = wait_until(lambda: read_lines(tmp_path / "pid"))
    own, other = sorted(host.machine().gpus, key=lambda gpu: not gpu.jobs)

    host.has(*cards(2), process(own.uuid, 300, pid), process(other.uuid, 300, pid))
    wait_until(lambda: host.offered() == [own.id])
    assert host.gpu(other.id).withheld == f"{job.id} uses it, and was not given it"
    job.stop()
    wait_until(lambda: host.offered() == ["0", "1"])
