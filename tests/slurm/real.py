"""Runs a command beside a real Slurm: python -m tests.slurm.real [--fast] COMMAND...

It needs root, and Debian's slurm-wlm, slurmdbd, mariadb-server, munge and iproute2. Everything lives in namespaces
of its own, which have only loopback and end with the command. The two nodes are like those of `cluster.py`.
"""

import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.harness import wait_until

SETTINGS = {
    "ClusterName": "real",
    "SlurmctldHost": "localhost",
    "SlurmUser": "root",
    "StateSaveLocation": "{home}",
    "SlurmdSpoolDir": "{home}/%n",
    "SlurmdPidFile": "/run/%n.pid",
    "SlurmdParameters": "config_overrides",
    "SelectType": "select/cons_tres",
    "SelectTypeParameters": "CR_Core_Memory",
    "DefMemPerCPU": 10,
    "GresTypes": "gpu",
    "ProctrackType": "proctrack/linuxproc",
    "MpiDefault": "pmi2",
    "MailProg": "/bin/true",
    "KillWait": 3,
    "AuthInfo": "cred_expire=5",
    "MaxArraySize": 4000001,
    "ReturnToService": 2,
    "SchedulerParameters": "batch_sched_delay=0,sched_interval=1,sched_min_interval=0,default_queue_depth=1000",
    "AccountingStorageType": "accounting_storage/slurmdbd",
}
# It schedules at once after every event, and now also keeps no accounts, logs little, and sets up no MPI.
FOR_SPEED = {
    "AccountingStorageType": "accounting_storage/none",
    "SlurmctldDebug": "error",
    "SlurmdDebug": "error",
    "MpiDefault": "none",
    "EpilogMsgTime": 1,
}
FAST_CPUS = 32  # With fewer it waits for its next pass of scheduling, and with more it is no faster.
NODES = """
NodeName=node1 NodeAddr=127.0.0.1 Port=17001 CPUs={cpus} RealMemory=8000 Gres=gpu:2 Features=lab,red
NodeName=node2 NodeAddr=127.0.0.1 Port=17002 CPUs={cpus} RealMemory=8000 Gres=gpu:2 Features=lab,blue
PartitionName=main Nodes=node[1-2] Default=YES
"""
# Each card needs a device, and any will do.
CARDS = "NodeName=node[1-2] Name=gpu File=/dev/full,/dev/zero\n"
DATABASE = "DbdHost=localhost\nSlurmUser=root\nStorageType=accounting_storage/mysql\nStorageUser=root\n"


def sh(text):
    subprocess.run(text, shell=True, check=True, stdout=subprocess.DEVNULL)


def answers(text):
    return subprocess.run(text, shell=True, capture_output=True).returncode == 0


def start(home, fast):
    # With no address but 127.0.0.1, the C library takes the host to have no IPv4.
    sh("ip link set lo up && ip address add 127.0.0.2/8 dev lo")
    sh("mount -t tmpfs none /run && mount -t tmpfs none /etc/slurm")
    sh("mkdir /run/munge /run/mysqld")
    socket.sethostname("localhost")
    names = {"hosts": "127.0.0.1 localhost node1 node2", "resolv.conf": ""}
    for name, text in names.items():
        Path("/run", name).write_text(text + "\n")
        sh(f"mount --bind /run/{name} /etc/{name}")
    settings = SETTINGS | (FOR_SPEED if fast else {})
    lines = "".join(f"{name}={value}\n" for name, value in settings.items())
    Path("/etc/slurm/slurm.conf").write_text((lines + NODES).format(home=home, cpus=FAST_CPUS if fast else 8))
    Path("/etc/slurm/gres.conf").write_text(CARDS)
    sh("mungekey -c -k /run/munge/key")
    sh("munged --force --key-file=/run/munge/key --log-file=/run/munge/log --seed-file=/run/munge/seed")
    if not fast:
        data = f"--no-defaults --user=root --datadir={home}/db"
        sh(f"mariadb-install-db {data} 2>&1")
        sh(f"mariadbd {data} --skip-grant-tables --skip-networking --socket=/run/mysqld/mysqld.sock 2>&1 &")
        wait_until(lambda: answers("mariadb-admin ping"))
        Path("/etc/slurm/slurmdbd.conf").write_text(DATABASE)
        sh("chmod 600 /etc/slurm/slurmdbd.conf && slurmdbd")
        wait_until(lambda: answers("sacctmgr list cluster"))
    sh("slurmctld")
    wait_until(lambda: answers("scontrol ping"))
    for node in ("node1", "node2"):
        sh(f"unshare --uts sh -c 'hostname {node} && slurmd -N {node}'")
    wait_until(lambda: answers("test $(sinfo -h -t idle -o %D) = 2"))


def main(arguments):
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    if os.getpid() != 1:
        namespaces = "unshare --net --uts --mount --pid --fork --kill-child --mount-proc".split()
        return subprocess.run([*namespaces, sys.executable, "-m", __spec__.name, *arguments]).returncode
    if child := os.fork():  # the first process of a namespace has to reap all orphans
        while (ended := os.wait())[0] != child:
            pass
        return os.waitstatus_to_exitcode(ended[1])
    fast = arguments[0] == "--fast"
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        start(home, fast)
        return subprocess.run(arguments[fast:], env=os.environ | {"REAL_SLURM": "1"}).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
