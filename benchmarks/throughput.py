"""Task rates and latency, beside the peers in the same run."""

import os
import statistics
import time

from benchmarks.peers import Dask, Floor, Gridden, HyperQueue, started

TRUE = ["/bin/true"]
RUNS = int(os.environ.get("RUNS", 3))


def compare(title, count, slots, measure, peers=(Gridden, HyperQueue)):
    """The peers take turns, so that all meet the same weather. Medians."""
    seconds = {peer: [] for peer in peers}
    for _ in range(RUNS):
        for peer in peers:
            with started(peer, slots) as running:
                seconds[peer].append(measure(running, count))
    rates = {peer: count / statistics.median(its) for peer, its in seconds.items()}
    listed = ", ".join(f"{peer.__name__} {rate:,.0f}/s" for peer, rate in rates.items())
    print(
        f"{title}, {slots} slots: {listed}; {rates[Gridden] / rates[HyperQueue]:.2f} times HyperQueue",
        flush=True,
    )


def rate():
    for slots in (2, 8):
        compare(
            "10,000 x /bin/true",
            10_000,
            slots,
            lambda peer, n: peer.array(TRUE, n),
            (Gridden, HyperQueue, Floor),
        )


def dask():
    for slots in (2, 8):
        compare(
            "2,000 x /bin/true", 2000, slots, lambda peer, n: peer.array(TRUE, n), (Gridden, HyperQueue, Dask)
        )


def output():
    def measure(peer, count):
        return peer.array(["/bin/echo", "a line"], count, keep_output=True)

    for slots in (2, 8):
        compare("10,000 x a line of output, kept by both", 10_000, slots, measure)


def other_user():
    def measure(peer, count):
        if isinstance(peer, Gridden):
            peer.become("nobody")
        return peer.array(TRUE, count)

    if os.getuid():
        print("as another user: skipped, as it needs root")
        return
    for slots in (2, 8):
        compare("10,000 x /bin/true, ours as another Unix user", 10_000, slots, measure)


def separate():
    commands = [[*TRUE, "--seed", str(number)] for number in range(5000)]
    for slots in (2, 8, 64):
        compare("5,000 jobs, in one call", 5000, slots, lambda peer, _: peer.separate_in_one_call(commands))
    for slots in (2, 8):
        compare("5,000 jobs, a call each", 5000, slots, lambda peer, _: peer.separate(commands))


def latency():
    """After the short pause a like job finds the last one's allocation still there; after the long one it is gone."""
    for pause_s, count in ((0.1, 200), (1.2, 50)):
        with started(Gridden, 2) as ours, started(HyperQueue, 2) as theirs:
            samples = {"Gridden": [], "HyperQueue": []}
            for _ in range(count):
                time.sleep(pause_s)
                samples["Gridden"].append(ours.separate([TRUE]) * 1000)
                time.sleep(pause_s)
                samples["HyperQueue"].append(theirs.array(TRUE, 1) * 1000)
        for name, its in samples.items():
            cuts = statistics.quantiles(its, n=100, method="inclusive")
            print(
                f"one task after {2 * pause_s:g} s of idleness, {name}: p50 {cuts[49]:.1f} ms, p99 {cuts[98]:.1f} ms"
            )


def million():
    for kind in (Gridden, HyperQueue):
        with started(kind, 2) as peer:
            seconds, mb = peer.accept(1_000_000), peer.server.memory_info().rss >> 20
            print(f"an array of a million, {kind.__name__}: {seconds:.3f} s, and its server has {mb} MB")
