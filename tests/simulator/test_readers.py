import contextlib
import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gridden_core.errors import BadInput
from gridden_core.resources import total
from gridden_simulator.packing import read_packing
from gridden_simulator.scenario import read_scenario
from gridden_simulator.swf import read_trace

LOG = """\
; MaxNodes: 3
; MaxProcs: 6
1  0 5  100  2 -1 -1  4  60 -1 1 7 -1 -1 -1 -1 -1 -1
2 10 5   30  2 -1 -1 -1 900 -1 1 8 -1 -1 -1 -1 -1 -1
3 20 5   -1  2 -1 -1  2 900 -1 1 8 -1 -1 -1 -1 -1 -1
4 30 5   30  2 -1 -1  2  -1 -1 1 8 -1 -1 -1 -1 -1 -1
5 40 5   30  9 -1 -1  9 900 -1 1 8 -1 -1 -1 -1 -1 -1
"""
NODES = "sn,cpu_milli,memory_mib,gpu,model\nn1,64000,1000,2,P100\nn2,8000,1000,8,V100\n"
PODS = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\np1,500,10,1,460,\np2,0,10,2,1000,V100|A10\n"

SAVED_AS = {
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "empty rows": lambda text: text.replace("\n", "\n\n \n"),
    "capitals": str.upper,
    "a title": lambda text: "2024 export, all rows\n\n" + text,
}


def write(folder, **texts):
    for name, text in texts.items():
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return [folder / name for name in texts]


def summary(workload):
    return [host.pool.resources for host in workload.machines], workload.jobs


def scenario(folder, machine="CPU:1", job="CPU:1", **product):
    write(folder, machine=machine, job=job, **product)
    return read_scenario(folder)


def test_a_log_is_read_by_the_usual_method(tmp_path):
    workload = read_trace(*write(tmp_path, log=LOG))
    assert [host.pool.resources for host in workload.machines] == [[("CPU", "0", 6144)]]
    first, second = workload.jobs  # the rest lack a run time or a requested time, or are too large
    assert (first.time, first.runtimes, first.offer.owner) == (0, [60], "user7")
    assert (first.offer.parts[0].resources, first.offer.parts[0].timelimit) == ([("CPU", ".", 4096)], 60)
    assert second.offer.parts[0].resources == [("CPU", ".", 2048)]
    assert second.offer.parts[0].param == {}


def test_a_log_with_no_requested_times_and_no_header_is_replayed_and_what_is_left_out_is_counted(tmp_path):
    jobs = (
        f"{n} {n} 0 {runtime} {size} -1 -1 -1 -1 -1 1 7"
        for n, (runtime, size) in enumerate([(50, 2), (9, 8), (-1, 1)])
    )
    (log,) = write(tmp_path, log="\n".join(jobs))
    with pytest.raises(BadInput, match="--processors N"):
        read_trace(log)
    workload = read_trace(log, processors=4)
    assert [(job.runtimes, job.offer.parts[0].timelimit) for job in workload.jobs] == [([50], None)]
    assert workload.left_out == {"too_large": 1, "incomplete": 1}


@pytest.mark.parametrize("name", ["product.txt", "Product", "products", "PRODUCT.CSV"])
def test_a_scenarios_file_under_a_name_that_is_nearly_right_is_named(tmp_path, name):
    with pytest.raises(BadInput, match=f"{name} would not be read; name it product"):
        scenario(tmp_path, **{name: "CPU:1", "README": "", "notes.txt": ""})


def test_a_log_over_many_machines_has_gangs_of_one_core_tasks(tmp_path):
    workload = read_trace(*write(tmp_path, log=LOG), cores_per_machine=4)
    assert [total(host.pool.resources, "CPU") for host in workload.machines] == [4096, 2048]
    assert [(job.offer.parts[0].count, job.runtimes) for job in workload.jobs] == [
        (4, [60] * 4),
        (2, [30] * 2),
    ]


@pytest.mark.parametrize("save", [*SAVED_AS.values(), lambda text: gzip.compress(text.encode(), mtime=0)])
def test_a_log_reads_the_same_however_it_is_saved(tmp_path, save):
    clean, saved = write(tmp_path, clean=LOG, saved=save(LOG))
    assert summary(read_trace(saved)) == summary(read_trace(clean))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LOG.replace("; Max", "; "), "does not give the pool's size"),
        (LOG + "6 50 5\n", "log, line 8: a job has 18 columns"),
        (LOG.replace(" 100 ", " soon "), r"log, line 3: the run time \(column 4\) is 'soon'"),
        ("; MaxProcs: 6\n", "has no job"),
        (gzip.compress(LOG.encode(), mtime=0)[:40], "damaged gzip"),
    ],
)
def test_a_bad_log_is_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(BadInput, match=message):
        read_trace(*write(tmp_path, log=text))


def test_pods_are_copied_until_they_ask_for_130_percent(tmp_path):
    files = write(tmp_path, nodes=NODES, pods=PODS)
    workload = read_packing(*files, seed=1)
    asked = [total(job.offer.parts[0].resources, "GPU") for job in workload.jobs]
    assert sum(asked[:-1]) < 13 <= sum(asked)
    assert [host.envhard for host in workload.machines] == [{}, {"V100|A10": "1"}]
    assert workload.jobs == read_packing(*files, seed=1).jobs != read_packing(*files, seed=2).jobs


@pytest.mark.parametrize(
    "save", [*SAVED_AS.values(), *(lambda t, c=c: t.replace(",", c) for c in (";", "\t", ", "))]
)
def test_tables_read_the_same_however_they_are_saved(tmp_path, save):
    clean = read_packing(*write(tmp_path, nodes=NODES, pods=PODS))
    assert summary(read_packing(*write(tmp_path, nodes=save(NODES), pods=save(PODS)))) == summary(clean)


@pytest.mark.parametrize(
    ("nodes", "pods", "message"),
    [
        (PODS, NODES, "pods has no column gpu_milli, num_gpu"),
        (NODES, PODS.replace("460", "4600"), "pods, line 2: gpu_milli is '4600'"),
        (NODES.replace("64000", "64,000"), PODS, "nodes, line 2: it has 6 values"),
        (NODES.replace("64000", "64.000"), PODS, "may or may not mean thousands"),
        (NODES, PODS.splitlines()[0], "pods has no GPUs"),
    ],
)
def test_a_bad_table_is_refused_with_the_cause(tmp_path, nodes, pods, message):
    with pytest.raises(BadInput, match=message):
        read_packing(*write(tmp_path, nodes=nodes, pods=pods))


def test_a_row_of_totals_is_no_machine(tmp_path):
    assert (
        len(read_packing(*write(tmp_path, nodes=NODES + "Total,72000,2000,10,\n", pods=PODS)).machines) == 2
    )


def test_a_scenario_has_a_line_of_machines_and_a_job_each_second(tmp_path):
    workload = scenario(
        tmp_path,
        machine="count:2 CPU:2 GPU:2\n\n# the head\nRole:Master group:bar PORT:80:1 down:5 up:9\n",
        job="repeat:2 count:3 runtime: 60, gpu:2\nat:50 nice:0 GPU:1:0.5 licence:1",
    )
    assert workload.joins == {"10.0.1.1": 1, "10.0.1.2": 1, "10.0.2.1": 2}
    assert workload.machines[0].pool.resources == [("CPU", "0", 2), ("GPU", "0", 1), ("GPU", "1", 1)]
    assert (workload.machines[2].hostname, workload.machines[2].roles) == ("node.2.1", ["master"])
    assert workload.outages == [("10.0.2.1", 5, 9)]
    assert [(job.time, job.runtimes) for job in workload.jobs] == [(1, [60] * 3), (2, [60] * 3), (50, [1])]
    assert workload.jobs[0].offer.parts[0].resources == [("GPU", ".", 1)] * 2
    assert workload.jobs[2].offer.parts[0].resources == [("GPU", "1", 0.5), ("LICENCE", ".", 1)]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"job": "CPU:1\nruntme:5"}, "job, line 2: runtme is no key; did you mean runtime?"),
        ({"job": "nice:10"}, "job, line 1: nice is '10'"),
        ({"job": "runtime:nan"}, "runtime is 'nan'"),
        ({"job": "repeat:1000000000"}, "repeat is '1000000000'"),
        ({"job": "GPU:1.5"}, "a share of one, or a whole number"),
        ({"job": "hello"}, "'hello' is not key:value"),
        ({"job": ""}, "has no jobs"),
        ({"job": b"CPU:1\n\xff"}, "job, line 2: this is not UTF-8"),
        ({"machine": "up:5"}, "machine, line 1: up needs down"),
        ({"product": "id:1\nid:1"}, "product, line 2: the id 1 is taken"),
    ],
)
def test_a_bad_scenario_is_refused_with_the_file_and_line(tmp_path, files, message):
    with pytest.raises(BadInput, match=message):
        scenario(tmp_path, **files)


@given(st.text('0123 -.,;:\n\t"e', max_size=60), st.integers(0, 200))
def test_a_damaged_file_is_read_or_refused_but_never_a_crash(tmp_path_factory, junk, at):
    folder = tmp_path_factory.mktemp("damaged")

    def damaged(text):
        return text[: at % len(text)] + junk + text[at % len(text) :]

    for read in (
        lambda: read_trace(*write(folder, log=damaged(LOG))),
        lambda: read_packing(*write(folder, nodes=NODES, pods=damaged(PODS))),
        lambda: scenario(folder, job=damaged("runtime:5 nice:1 GPU:0:1 CPU:2")),
    ):
        with contextlib.suppress(BadInput):
            read()
