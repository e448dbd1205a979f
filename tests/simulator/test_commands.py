import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.algorithms.rig import EXAMPLE, ROOT


@pytest.fixture
def gridden(tmp_path):
    def run(*arguments):
        command = [sys.executable, "-c", "from gridden.cli import main; main()", *map(str, arguments)]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return run


def example_with(folder, old, new):
    source, path = Path(EXAMPLE).read_text(), folder / "changed.py"
    assert old in source
    path.write_text(source.replace(old, new))
    path.chmod(0o755)
    return path


def test_analyse_ends_with_a_score_for_each_and_leaves_transcripts(gridden, tmp_path):
    result = gridden("analyse", "clotho", "lachesis")
    clotho, lachesis = map(float, result.stdout.splitlines()[-2:])
    assert clotho > lachesis
    assert "bounded slowdown" in result.stdout
    assert [path.suffix for path in sorted((tmp_path / "run").iterdir())] == [".in", ".out"] * 2
    assert '"release"' in max((tmp_path / "run").iterdir()).read_text()


@pytest.mark.parametrize(
    "scenario", sorted((ROOT / "examples/scenarios").iterdir()), ids=lambda path: path.name
)
def test_on_each_example_scenario_lachesis_does_about_as_well_as_clotho_or_better(gridden, scenario):
    clotho, lachesis = json.loads(
        gridden("analyse", "clotho", "lachesis", "--scenario", scenario, "--json").stdout
    )
    assert clotho.keys() >= {"algorithm", "score", "jobs", "makespan", "mean_wait", "max_wait", "cost"}
    assert lachesis["score"] <= clotho["score"] * 1.05


def test_a_trace_is_plotted_and_leaves_no_transcript(gridden, tmp_path):
    jobs = (f"{n} {n * 9} 0 30 1 -1 -1 1 60 -1 1 {n % 3} -1 -1 -1 -1 -1 -1" for n in range(300))
    (tmp_path / "log.swf").write_text("\n".join(["; MaxProcs: 3", *jobs]))
    assert gridden("analyse", "easy", "--trace", "log.swf", "--plot", "plot.png").returncode == 0
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["lachesys"], "did you mean lachesis"),
        (["easy", "--trace", "absent.swf"], "cannot read absent.swf"),
        (["easy", "--cores-per-machine", "4"], "go with --trace"),
    ],
)
def test_a_wrong_call_exits_with_2_and_the_cause(gridden, arguments, message):
    result = gridden("analyse", *arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


def test_a_failed_run_exits_with_1_and_the_reason(gridden, tmp_path):
    result = gridden("analyse", example_with(tmp_path, "book(tasks[-1:], +1)", "pass"))
    assert result.returncode == 1
    assert "overbooks CPU" in result.stderr


@pytest.mark.parametrize(
    "algorithm", ["clotho", "easy", "lachesis", EXAMPLE], ids=lambda name: Path(name).name
)
def test_every_algorithm_here_passes_the_check(gridden, algorithm):
    result = gridden("algorithm", "check", algorithm)
    assert result.returncode == 0, result.stdout


def test_check_names_exactly_the_rule_that_is_broken(gridden, tmp_path):
    result = gridden(
        "algorithm", "check", example_with(tmp_path, ' and info["group"] == group', ""), "--json"
    )
    assert result.returncode == 1
    (broken,) = (each for each in json.loads(result.stdout) if not each["ok"])
    assert broken["rule"] == "keeps a job in its group"
    assert "is not in group default" in broken["fault"]


def test_check_gives_up_on_an_algorithm_that_does_not_answer(gridden, tmp_path):
    mute = example_with(tmp_path, 'print(line, end="", flush=True)', "pass")
    (result,) = json.loads(gridden("algorithm", "check", mute, "--timeout", "0.3s", "--json").stdout)
    assert "does it flush" in result["fault"]
