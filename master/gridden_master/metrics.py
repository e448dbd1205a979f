"""Prometheus metrics. The loop hands over a snapshot, so the server's thread never touches the model."""

from collections import Counter
from collections.abc import Iterator, Mapping

from prometheus_client import CollectorRegistry, Histogram, Metric, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, SummaryMetricFamily
from prometheus_client.registry import Collector

from gridden_core import limits, wire
from gridden_core.errors import GriddenError
from gridden_core.resources import CORE
from gridden_master.model import machines
from gridden_master.model.records import SUCCESS
from gridden_master.model.state import Effects, State
from gridden_master.supervisor import Supervisor
from gridden_master.views import machines as views

_WAIT_BUCKETS_S = (0.01, 0.1, 1, 10, 60, 600, 3600, 6 * 3600, 86400, 7 * 86400)
_RESULTS = ("success", "exit", "signal", "timeout", "oom", "lost", "stopped", "error")
_MACHINE_STATES = ("ready", "draining", "sick", "unreachable")
_UNITS = {"CPU": 1 / CORE, "MEM": limits.MIB, "GPU": 1}


class Metrics(Collector):
    def __init__(self, address: str) -> None:
        registry = CollectorRegistry()
        self._snapshot: list[Metric] = []
        self._results = Counter[str]()
        self._waits = Histogram(
            "gridden_job_wait_seconds",
            "From submit to the first start",
            buckets=_WAIT_BUCKETS_S,
            registry=registry,
        )
        registry.register(self)
        host, port = wire.split_address(address)
        try:
            start_http_server(port, host, registry)
        except OSError as error:
            raise GriddenError(f"cannot serve metrics on {address}: {error.strerror}") from None

    def collect(self) -> list[Metric]:
        return self._snapshot

    def count(self, committed: Effects) -> None:
        self._results.update("success" if it == SUCCESS else it.kind for it in committed.outcomes)
        for wait_s in committed.waits:
            self._waits.observe(wait_s)

    def update(self, state: State, supervisor: Supervisor) -> None:
        self._snapshot = [
            *_work(state, self._results),
            *_machines(state),
            *_gpus(state),
            *_algorithm(supervisor),
        ]


def _gauge(name: str, text: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"gridden_{name}", text, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


def _work(state: State, results: Counter[str]) -> Iterator[Metric]:
    live = ("waiting", "running")
    jobs = {name: sum(job.status.state == name for job in state.jobs.values()) for name in live}
    tasks = {name: sum(job.tally.counts[name] for job in state.jobs.values()) for name in live}
    yield _gauge("jobs", "Jobs that have not ended", "state", jobs)
    yield _gauge("tasks", "Tasks that have not ended", "state", tasks)
    attempts = CounterMetricFamily("gridden_attempts", "Attempts that have ended", labels=["result"])
    for result in _RESULTS:
        attempts.add_metric([result], results[result])
    yield attempts


def _machines(state: State) -> Iterator[Metric]:
    states = Counter(machines.condition(state, machine)[0] for machine in state.machines.values())
    yield _gauge("machines", "Machines", "state", {name: states[name] for name in _MACHINE_STATES})
    totals = views.totals(state).items()
    booked = {kind: amount * _UNITS[kind] for kind, (amount, _) in totals}
    capacity = {kind: amount * _UNITS[kind] for kind, (_, amount) in totals}
    yield _gauge("booked", "Cores, bytes and cards that tasks hold", "kind", booked)
    yield _gauge("capacity", "Cores, bytes and cards of connected machines", "kind", capacity)


def _gpus(state: State) -> list[Metric]:
    """What is not known is left out: a zero would read as an idle card."""
    labels = ["machine", "gpu"]
    use = GaugeMetricFamily("gridden_gpu_use_ratio", "How busy a card is", labels=labels)
    memory = GaugeMetricFamily("gridden_gpu_memory_used_bytes", "Memory in use on a card", labels=labels)
    withheld = GaugeMetricFamily("gridden_gpu_withheld", "1 if a card takes no tasks", labels=labels)
    for name, machine in state.machines.items():
        for gpu in machine.beat.gpus if machine.session else ():
            withheld.add_metric([name, gpu.id], bool(gpu.withheld))
            if gpu.use_percent is not None:
                use.add_metric([name, gpu.id], gpu.use_percent / 100)
            if gpu.used_mem_mb is not None:
                memory.add_metric([name, gpu.id], gpu.used_mem_mb * limits.MIB)
    return [use, memory, withheld]


def _algorithm(supervisor: Supervisor) -> Iterator[Metric]:
    yield CounterMetricFamily("gridden_algorithm_faults", "Restarts of the algorithm", supervisor.faults)
    yield SummaryMetricFamily(
        "gridden_algorithm_answer_seconds", "Time per answer", supervisor.answers, supervisor.answer_seconds
    )
