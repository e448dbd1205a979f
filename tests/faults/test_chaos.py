import subprocess
import sys

from tests.harness import REPO, needs


def test_a_short_chaos_run_loses_and_repeats_nothing():
    needs("ip", "nft", "unshare", "nsenter", root=True)
    printed = subprocess.check_output(
        [sys.executable, "-m", "tests.faults.chaos", "1500", "12"], cwd=REPO, text=True
    )
    assert "1,500 tasks ran at most once each" in printed
    assert "partition" in printed and "runner" in printed
