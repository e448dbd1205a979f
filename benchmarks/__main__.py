"""Usage: python -m benchmarks [NAME...]. With no name, all of them run. docs/performance.md has the figures."""

import os
import sys

from benchmarks import extremes, features, scale, slurm, streams, throughput
from benchmarks.peers import SMALL_ENV

BENCHMARKS = {
    function.__name__: function
    for function in (
        *(throughput.rate, throughput.dask, throughput.output, throughput.other_user),
        *(throughput.separate, throughput.latency, throughput.million),
        *(features.mixed, features.urgent, features.commands, features.idle, features.grid, features.history),
        *(features.replay, features.retention, scale.fleet),
        *streams.ALL,
        *(slurm.slurm, slurm.slurm_starts),
        *extremes.ALL,
    )
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - BENCHMARKS.keys():
        sys.exit(f"there is no benchmark {unknown.pop()}; there are {', '.join(BENCHMARKS)}")
    os.environ.clear()
    os.environ.update(SMALL_ENV)
    for name in sys.argv[1:] or BENCHMARKS:
        BENCHMARKS[name]()
        sys.stdout.flush()
