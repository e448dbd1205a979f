"""The parsers of Slurm's commands, with no cluster."""

import getopt
import re
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gridden import BadInput
from gridden_core import indexes, patterns
from gridden_core.jobs import Numbering
from gridden_slurm import (
    COMMANDS,
    bindings,
    constraints,
    directives,
    filenames,
    hostlists,
    ids,
    install,
    shapes,
    spellings,
    variables,
)
from gridden_slurm.arguments import Syntax
from gridden_slurm.commands import sacct, sbatch, squeue
from gridden_slurm.errors import Failure
from gridden_slurm.tables import Table
from tests.harness import REPO

PIECES = [*"0 1 12 999999999999 - : , % [ ] _ . = ( ) & | G now + gpu a j ' # \\ ²".split(), " ", "\n", '"']
TEXTS = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)


def shape(options):
    given_ = sbatch.SYNTAX.read(options.split())[0]
    return shapes.of_job(given_, shapes.gpus_of(given_), 0, list)


@given(TEXTS)
def test_any_text_is_read_or_refused_with_a_message(text):
    names = dict.fromkeys(re.findall(r"[^&,|()\s]+", text), frozenset())
    for read in (
        spellings.limit_s,
        spellings.read_counts,
        hostlists.expand,
        directives.words,
        variables.exported,
        sacct._column,
        lambda it: bindings.of_step({"gpu-bind": f"map_gpu:{it}"}),
        lambda it: ids.parse_all([it]),
        lambda it: spellings.mebibytes(it, "mem"),
        lambda it: spellings.moment(it, "begin", ahead=True),
        lambda it: shapes.gpus_of({"gres": it}),
        lambda it: shapes.node_range({"nodes": it}),
        lambda it: sbatch.SYNTAX.read(f"-{it}".split()),
        lambda it: Table({"format": it}, "", squeue._KINDS).text([]),
        lambda it: Table({"Format": it}, "", squeue._KINDS).text([]),
        lambda it: constraints._evaluate(re.findall(r"[&,|()]|[^&,|()\s]+", it)[::-1], names, it),
    ):
        with suppress(Failure, BadInput):
            read(text)


@given(
    st.lists(
        st.sampled_from("-a -b -ab -ba -bx --all --al --be --beta=1 --best --b -- - x".split()), max_size=6
    )
)
def test_options_are_read_as_getopt_reads_them(words):
    try:
        pairs, others = getopt.getopt(words, "ab:", ["all", "beta=", "best"])
    except getopt.GetoptError:
        with pytest.raises(Failure):
            Syntax("", "a:all b:beta= best").read(words)
    else:
        expected = {{"-a": "all", "-b": "beta"}.get(name, name[2:]): value for name, value in pairs}
        assert Syntax("", "a:all b:beta= best").read(words) == (expected, others)


@given(st.lists(st.from_regex(r"[ab-]{1,2}[0129]{0,3}", fullmatch=True)))
def test_a_list_of_hosts_comes_back_as_it_was(names):
    assert hostlists.expand(hostlists.compress(names)) == names


@pytest.mark.parametrize("text", ["n[1-999999999]", "[1-999][1-999][1-999]"])
def test_an_endless_list_of_hosts_is_refused(text):
    with pytest.raises(Failure, match="at most"):
        hostlists.expand(text)


@given(st.integers(1, 10**6), st.booleans())
def test_a_time_limit_comes_back_as_it_was(minutes, short):
    assert spellings.limit_s(spellings.span(60 * minutes, short)) == 60 * minutes


@given(st.sets(st.integers(0, 50), min_size=1))
def test_indexes_come_back_and_each_has_a_number_of_its_own(chosen):
    ranges = indexes.of(chosen)
    assert set(indexes.walk(ids.parse(f"7_[{spellings.indexes(ranges)}%2]").tasks)) == chosen
    numbering = Numbering(min(chosen), max(chosen))
    assert {numbering.index(7, numbering.number(7, index)) for index in chosen} == chosen
    assert numbering.number(7, max(chosen)) == 7


@given(
    st.lists(
        st.sampled_from(["%", "4", "j", "A", "a", "x", "u", "N", "z", "{", "}", "{name}", "\\", "-"])
    ).map("".join)
)
def test_gridden_fills_a_file_name_as_srun_would(pattern):
    fields = patterns.Fields(number=7, name="a/b", index=3, attempt=1, task_number=9, machine="node1")
    theirs = {"j": 9, "A": 7, "a": 3, "x": "a/b", "u": "me", "N": "node1"}
    ours = patterns.expand(filenames.for_gridden(pattern, "me", {}).encode(), fields)
    assert ours.decode() == filenames.expand(pattern, theirs)


@pytest.mark.parametrize(
    ("options", "tasks", "cpus", "mem_mib", "gpus"),
    [
        ("", [1], 1, 0, 0),
        ("-N2 -n3 -c2 --mem-per-cpu=100", [2, 1], 4, 400, 0),
        ("-n8 --ntasks-per-node=4 --gpus-per-task=1", [4, 4], 4, 0, 4),
        ("-N2 --gpus=3 --cpus-per-gpu=5 --mem-per-gpu=1G", [1, 1], 10, 2048, 2),
        ("-N1 --gres=gpu:2080Ti:2,VRAM:8GB --ntasks-per-gpu=3", [6], 6, 0, 2),
        ("-N3 -n2 --gres=gpu", [1, 1], 1, 0, 1),
    ],
)
def test_each_node_books_what_the_fullest_needs(options, tasks, cpus, mem_mib, gpus):
    found = shape(options)
    assert (found.tasks, found.cpus, found.mem_mib, found.gpus) == (tasks, cpus, mem_mib, gpus)


def test_tasks_share_cards_in_turn_as_ntasks_per_gpu_says():
    bind = bindings.of_step({"ntasks-per-gpu": "2"})
    assert [bind([4, 7], task) for task in range(4)] == [[4], [4], [7], [7]]


def test_the_commands_for_jobs_are_what_install_writes():
    found = {path.name: path.read_text() for path in (REPO / "slurm/gridden_slurm/bin").iterdir()}
    assert found == dict.fromkeys(COMMANDS, install.launcher('"$GRIDDEN_PYTHON"'))


def test_the_docs_list_each_script_that_differs_on_slurm():
    scripts, page = (
        list((REPO / "tests/slurm/scripts").iterdir()),
        (REPO / "docs/slurm-reference.md").read_text(),
    )
    differing = {path.stem for path in scripts if re.search("^#(slurm|gridden)>", path.read_text(), re.M)}
    assert set(re.findall(r"^\| `([a-z]+-[a-z-]+)` \|", page, re.M)) == differing
    assert f"has {len(scripts)} scripts" in page
