"""Describes hardware to the stand-in NVML of nvml.c."""

import os

from tests.harness import alive

A100 = "NVIDIA A100-SXM4-80GB"
INVALID_ARGUMENT, UNKNOWN = 2, 999
HANG, NOT_SUPPORTED, NO_PERMISSION, NO_SUCH_FUNCTION, LOST, VERSION_MISMATCH = -1, 3, 4, 13, 15, 18


def card(uuid, bus=0, mib=81920, reserved_mib=0, use=0, model=A100, mig=False, parent="-"):
    return f"device {uuid} {parent} {bus} {int(mig)} {mib} {reserved_mib} {use} {model}"


def cards(count):
    """GPU-0, GPU-1, ..., in PCI order."""
    return [card(f"GPU-{number}", bus=number) for number in range(count)]


def mig_slice(uuid, parent):
    return card(uuid, mib=20480, model=f"{A100} MIG 2g.20gb", parent=parent)


def process(uuid, mib, pid=None, lists="c"):
    """By default it is the test's own process, which is outside gridden."""
    return f"process {uuid} {lists} {pid or os.getpid()} {mib}"


def fault(uuid, code, function="*"):
    return f"fault {uuid} {function} {code}"


class Host:
    """One agent, whose NVML is the stand-in."""

    def __init__(self, cluster, library_folder):
        self.cluster = cluster
        self._file = cluster.home / "hardware"
        self.env = {"LD_LIBRARY_PATH": str(library_folder), "STAND_IN_NVML": str(self._file)}

    def has(self, *lines):
        draft = self._file.with_suffix(".new")
        draft.write_bytes(os.fsencode("".join(f"{line}\n" for line in lines)))
        draft.replace(self._file)

    def start(self, *lines, prefix=(), **env):
        self.has(*lines)
        self.cluster.add_agent("box", "--cpus", "16", env=self.env | env, prefix=prefix)

    def nvml_users(self):
        """The processes that have the library open."""
        return [pid for path in self._file.parent.glob("hardware.open.*") if alive(pid := path.suffix[1:])]

    def machine(self):
        return self.cluster.machine("box")

    def offered(self):
        return [id_ for kind, id_, _ in self.machine().resources if kind == "GPU"]

    def gpu(self, id_):
        return next(gpu for gpu in self.machine().gpus if gpu.id == id_)

    def given(self, count, gpus=1, **options):
        """CUDA_VISIBLE_DEVICES of that many tasks that run at the same time."""
        job = self.cluster.client.submit(
            shell='echo "$CUDA_VISIBLE_DEVICES"', count=count, gpus=gpus, **options
        )
        assert job.wait(45).state == "success"
        return sorted(job.logs().decode().splitlines())

    def nvml_finding(self):
        done = self.cluster.run("doctor", code=None, env=self.env)
        return next(" ".join(line.split()) for line in done.stdout.splitlines() if line.split()[1] == "NVML")
