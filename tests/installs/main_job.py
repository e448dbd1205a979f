"""The main job, through an installed `gridden` command: hash many files on three agents, while the master is killed.

Usage: VENV/bin/python main_job.py. It takes about a quarter of a minute.
"""

import hashlib
import json
import os
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

from gridden_core import files

FILES = 3000


def gridden(*arguments, **options):
    options = options or {"stdin": subprocess.DEVNULL}
    return subprocess.check_output(
        [Path(sys.executable).with_name("gridden"), *arguments], text=True, **options
    )


def hash_files(home):
    paths = sorted(Path(sysconfig.get_path("stdlib")).glob("[a-r]*/**/*.py"))
    paths = [paths[at % len(paths)] for at in range(FILES)]
    listing = "".join(f"{path}\n" for path in paths)
    job = gridden("submit", "--each-line", "-", "--shell", 'sha256sum "$GRIDDEN_ITEM"', input=listing).strip()
    while not (done := json.loads(gridden("job", job, "--json"))["counts"]["success"]):
        time.sleep(0.05)
    assert done < FILES, "the job ended before its master could be killed"
    os.kill(files.lock_holder(home / "master" / "master.lock"), signal.SIGKILL)
    while files.lock_holder(home / "master" / "master.lock"):
        time.sleep(0.05)
    gridden("up")
    gridden("wait", job, "--timeout", "5m")
    assert gridden("logs", job) == "".join(
        f"{hashlib.sha256(it.read_bytes()).hexdigest()}  {it}\n" for it in paths
    )
    assert {task["attempt"] for task in json.loads(gridden("tasks", job, "--json"))} == {1}


def pass_input():
    assert gridden("run", "--", "wc", "-c", input="x" * 3_000_000) == "3000000\n"
    results = gridden("grid", "run", "nightly", "--pre", "echo a,node2", "--post", "cat", "--", "true")
    assert results == "a,normal,0,node2\n"


def analyse(folder):
    gridden("analyse", "lachesis", "--plot", "plot.png", cwd=folder)
    assert (folder / "plot.png").stat().st_size


with tempfile.TemporaryDirectory() as folder:
    os.environ["GRIDDEN_HOME"] = f"{folder}/home"
    os.environ["GRIDDEN_CREDENTIALS"] = f"{folder}/home/master/admin.toml"
    try:
        gridden("up", "--agents", "3")
        hash_files(Path(folder) / "home")
        pass_input()
        analyse(Path(folder))
    finally:
        gridden("down", "--force")
print(f"the main job passes on Python {sys.version.split()[0]}")
