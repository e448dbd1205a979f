"""`gridden analyse` and `gridden algorithm check`. They import the simulator only when they run."""

from __future__ import annotations

from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gridden.cli import show
from gridden_core.errors import BadInput
from gridden_core.units import format_time, parse_time, plural

if TYPE_CHECKING:
    from gridden_simulator.scores import Scores
    from gridden_simulator.simulation import Run
    from gridden_simulator.workload import Workload

_PATH = click.Path(path_type=Path)
_FIGURES: dict[str, Callable[[Scores], str]] = {
    "jobs": lambda scores: f"{scores.jobs:,}",
    "makespan": lambda scores: format_time(scores.makespan),
    "mean wait": lambda scores: format_time(scores.mean_wait),
    "longest wait": lambda scores: format_time(scores.max_wait),
    "bounded slowdown": lambda scores: f"{scores.mean_bounded_slowdown:.2f}",
    "utilisation": lambda scores: f"{scores.utilisation:.2%} {scores.resource}",
    "cost": lambda scores: f"{scores.cost:,.10g}",
    "time per decision": lambda scores: f"{scores.seconds_per_decision * 1000:.3f}ms",
}

_LEFT_OUT = {"too_large": "do not fit these machines", "incomplete": "lack a time or a size"}

_folder = click.option("--algorithm-dir", type=_PATH, metavar="DIR", help="Look for algorithms here too.")
_timeout = click.option(
    "--timeout", default="10s", show_default=True, metavar="TIME", help="The longest that an answer may take."
)


@click.command()
@click.argument("algorithms", metavar="ALGORITHM...", nargs=-1, required=True)
@click.option(
    "--scenario", type=_PATH, metavar="DIR", help="A folder with the files machine, job and product."
)
@click.option(
    "--trace", type=_PATH, metavar="FILE", help="A log in Standard Workload Format, plain or gzipped."
)
@click.option(
    "--cores-per-machine", type=click.IntRange(1), metavar="N", help="Split the trace's pool into machines."
)
@click.option(
    "--processors",
    type=click.IntRange(1, 10**9),
    metavar="N",
    help="The trace's pool. Default: its header's.",
)
@click.option("--pack", type=_PATH, nargs=2, metavar="NODES.csv PODS.csv", help="The GPU packing experiment.")
@click.option("--seed", type=int, metavar="N", help="Shuffles the pods of --pack.  [default: 0]")
@click.option("--history", metavar="TIME", help="Replay your cluster's own jobs of the last while, like 7d.")
@click.option(
    "--add-machine", multiple=True, metavar="SPEC", help="MACHINE for its twin, or cpus=64,mem=512G,gpus=8."
)
@click.option("--without", multiple=True, metavar="MACHINE", help="Replay without this machine.")
@show.credentials_option
@click.option("--plot", type=_PATH, metavar="FILE.png", help="Draw queue length and utilisation over time.")
@click.option(
    "--transcripts", type=_PATH, metavar="DIR", help="Keep what is said. A scenario does so anyway, in run/."
)
@_folder
@_timeout
@show.json_option
def analyse(
    algorithms: tuple[str, ...],
    scenario: Path | None,
    trace: Path | None,
    cores_per_machine: int | None,
    processors: int | None,
    pack: tuple[Path, Path] | None,
    seed: int | None,
    history: str | None,
    add_machine: tuple[str, ...],
    without: tuple[str, ...],
    plot: Path | None,
    transcripts: Path | None,
    algorithm_dir: Path | None,
    timeout: str,
    json: bool,
) -> None:
    """Score algorithms on a simulated workload.

    The last line is the score, a line for each algorithm. Smaller is better: it is the mean seconds from
    submit to end plus the cost per job or, with --pack, the percentage of GPUs left unused.

    \b
    Example:
      gridden analyse clotho lachesis ./my_algorithm.py
      gridden analyse easy lachesis --trace KTH-SP2-1996-2.1-cln.swf.gz
      gridden analyse lachesis --history 7d --add-machine gpu01
    """
    from gridden_core import pipe
    from gridden_simulator.scores import score, timeline

    if plot and not plot.parent.is_dir():
        raise BadInput(f"cannot write {plot}: there is no folder {plot.parent}")
    commands, timeout_s = [pipe.find(name, algorithm_dir) for name in algorithms], parse_time(timeout)
    if sum(map(bool, (scenario, trace, pack, history))) > 1:
        raise BadInput("give only one of --scenario, --trace, --pack and --history")
    if (add_machine or without) and not history:
        raise BadInput("--add-machine and --without go with --history")
    if history:
        workload, recorded = _history(history, add_machine, without)
    else:
        workload, recorded = _workload(scenario, trace, cores_per_machine, processors, pack, seed), None
    for reason, count in workload.left_out.items():
        show.say(f"left out of every column, as they {_LEFT_OUT[reason]}: {plural(count, 'job')}")
    transcripts = transcripts or (None if trace or pack or history else Path("run"))
    runs = (
        _run(name, it, workload, timeout_s, transcripts)
        for name, it in zip(algorithms, commands, strict=True)
    )
    results, timelines = [], []
    for name, run in chain([("recorded", recorded)] if recorded else [], zip(algorithms, runs, strict=True)):
        results.append(score(name, workload, run))
        if plot:
            timelines.append((name, timeline(workload, run, results[0].resource)))
    _report(results, json)
    if plot:
        from gridden_simulator.plot import plot as draw

        draw(plot, timelines, results[0].resource)


def _history(span: str, added: tuple[str, ...], without: tuple[str, ...]) -> tuple[Workload, Run]:
    from gridden_simulator.history import replay

    client = show.client()
    return replay(client.history(span), client.machines(), added, without)


def _workload(
    scenario: Path | None,
    trace: Path | None,
    cores: int | None,
    processors: int | None,
    pack: tuple[Path, Path] | None,
    seed: int | None,
) -> Workload:
    from gridden_simulator.packing import read_packing
    from gridden_simulator.scenario import DEFAULT, read_scenario
    from gridden_simulator.swf import read_trace

    if (cores or processors) and not trace:
        raise BadInput("--cores-per-machine and --processors go with --trace")
    if seed is not None and not pack:
        raise BadInput("--seed goes with --pack; nothing else is random")
    if pack:
        return read_packing(*pack, seed or 0)
    return read_trace(trace, cores, processors) if trace else read_scenario(scenario or DEFAULT)


def _run(
    name: str, command: list[str], workload: Workload, timeout_s: float, transcripts: Path | None
) -> Run:
    from gridden.cli.bars import tqdm
    from gridden_core.pipe import AlgorithmFault
    from gridden_simulator.cluster import Failed
    from gridden_simulator.simulation import simulate

    try:
        with tqdm(
            desc=name, total=len(workload.jobs), unit=" jobs", delay=1, leave=False, disable=None
        ) as bar:
            run = simulate(command, workload, timeout_s, transcripts, bar.update)
    except AlgorithmFault as fault:
        raise Failed(f"{name} {fault}") from None
    except OSError as error:
        raise BadInput(f"cannot write to {transcripts}: {error.strerror}; give --transcripts DIR") from None
    if run.transcript:
        show.say(f"{name}: transcript in {run.transcript}.in and .out")
    return run


def _report(results: list[Scores], json: bool) -> None:
    if json:
        show.as_json(results)
        return
    rows = [[label, *map(figure, results)] for label, figure in _FIGURES.items()]
    show.table(["", *(scores.algorithm for scores in results)], rows)
    show.lines(["", "score (smaller is better):", *(f"{scores.score:.2f}" for scores in results)])


@click.command()
@click.argument("name")
@_folder
@_timeout
@show.json_option
def check(name: str, algorithm_dir: Path | None, timeout: str, json: bool) -> None:
    """Test an algorithm against each rule of the protocol. No cluster is needed.

    \b
    Example:
      gridden algorithm check ./my_algorithm.py
    """
    from gridden_core import pipe
    from gridden_simulator import conformance
    from gridden_simulator.cluster import Failed

    results = []
    for rule, fault in conformance.check(pipe.find(name, algorithm_dir), parse_time(timeout)):
        results.append({"rule": rule, "ok": not fault, "fault": fault})
        if not json:
            show.lines([f"FAIL  {rule}", f"      it {fault}"] if fault else [f"ok    {rule}"])
    if json:
        show.as_json(results)
    if broken := [result for result in results if result["fault"]]:
        raise Failed(f"{name} breaks {plural(len(broken), 'rule')}; docs/algorithms.md has the protocol")
