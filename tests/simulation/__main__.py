"""Usage: python -m tests.simulation FIRST LAST. Runs these seeds, on all cores."""

import sys
from concurrent.futures import ProcessPoolExecutor

from tests.simulation.world import simulate

if __name__ == "__main__":
    seeds = range(int(sys.argv[1]), int(sys.argv[2]) + 1)
    with ProcessPoolExecutor() as pool:
        attempts = sum(pool.map(simulate, seeds, chunksize=20))
    print(f"{len(seeds):,} seeds passed, with {attempts:,} attempts")
