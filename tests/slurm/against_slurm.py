"""Each script in scripts/ must print what stands at its end, on gridden and on a real Slurm.

A line `#> TEXT` is printed on both. `#slurm> TEXT` and `#gridden> TEXT` are the differences, which docs/slurm.md lists.
`make clients` runs them on gridden, and `make real-slurm` on both.
"""

import os
import re
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.mark.timeout(400)
@pytest.mark.parametrize("script", sorted(HERE.glob("scripts/*.sh")), ids=lambda path: path.stem)
def test_a_script_prints_what_it_should(script, tmp_path, request):
    side = "slurm" if "REAL_SLURM" in os.environ else "gridden"
    env = os.environ if side == "slurm" else request.getfixturevalue("site").env
    command = ["bash", "-c", f". {HERE}/prelude.sh; . {script}"]
    done = subprocess.run(command, cwd=tmp_path, env=env, input="", capture_output=True, text=True)
    print(done.stderr)
    assert [line.rstrip() for line in done.stdout.splitlines()] == re.findall(
        f"^#(?:{side})?> ?(.*)", script.read_text(), re.MULTILINE
    )
