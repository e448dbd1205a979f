"""What Slurm's commands do that a real Slurm cannot be asked about. The rest is in scripts/."""

import email
import os
import signal
import subprocess

import pytest

from gridden import Client
from tests.harness import until_exists, wait_until
from tests.terminals import Screen


def newest(site):
    return site.client.job(site.client.jobs(limit=1)[0].id)


def test_a_script_is_an_ordinary_job_and_leaves_nothing_behind(site, tmp_path):
    (tmp_path / "job.sh").write_text(
        "#!/bin/bash\n#SBATCH -N2 -A lab -p old\necho $0 > copy; srun echo step; exit $1\n"
    )
    site.sh("sbatch -W job.sh 0", tmp_path)
    job = newest(site)
    assert (job.logs(), job.info().command, job.info().counts["success"]) == (b"step\nstep\n", "job.sh 0", 2)
    assert job.info().labels == {"account": "lab", "partition": "old"}
    assert not os.path.exists(os.path.dirname((tmp_path / "copy").read_text()))
    site.run("slurm", "sbatch", "-W", "--", "job.sh", "3", cwd=tmp_path, code=3)
    assert "task 1 ended with exit:3" in newest(site).why().lines[1]


def test_native_jobs_are_in_the_queue_and_their_names_stay_text(site):
    array = site.client.submit(
        ["true"], array="1-3", hold=True, name="a\x1b[2J", group="main", labels={"slurm.tasks": "?"}
    )
    printed = site.sh(
        f"squeue -h -j {array.number} -O JobArrayID:12,Name:9,NumTasks:1; scancel {array.number}"
    )
    assert printed.split() == [f"{array.number}_[1-3]", "a\\x1b[2J", "1"]
    assert array.wait().state == "stopped"


@pytest.mark.parametrize(
    "words",
    [
        "-- ./job.sh",
        "-- bash -e job.sh",
        "--shell 'X=1 sh job.sh'",
        '--shell "$(cat job.sh)"',
        "--stdin job.sh -- bash",
    ],
)
def test_submit_refuses_a_script_of_slurms(site, tmp_path, words):
    (tmp_path / "job.sh").write_text("#!/bin/bash\n\n#SBATCH --array=1-3\ntrue\n")
    assert "use `gridden slurm sbatch" in site.sh(f"gridden submit {words}", tmp_path, code=2)


def test_run_refuses_it_too_but_may_read_it(site, tmp_path):
    (tmp_path / "job.sh").write_text("#!/bin/bash\n#SBATCH -n2\n")
    site.run("run", "./job.sh", cwd=tmp_path, code=2)
    assert site.run("run", "--group", "main", "wc", "-l", "job.sh", cwd=tmp_path).stdout == "2 job.sh\n"


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("sbatch -L matlab --wrap true", "--licenses"),
        ("printf '#!/bin/sh\\n#SBATCH --tmp=1T\\n' | sbatch", "line 2: gridden cannot honour --tmp"),
        ("printf '#!/bin/sh\\n#PBS -l nodes=2\\n' | sbatch", "#PBS"),
        ("sbatch -d after:1 --wrap true", "--dependency=after"),
        ("sbatch -N2 -w node1 --wrap true", "--nodelist"),
        ("sbatch --test-only -a 5-1 --wrap true", "Invalid job array"),
        ("srun --mpi=pmix true", "--mpi=pmix"),
        ("sbatch --gres=gpu:v100:1 --wrap true", "v100"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(site, command, named):
    before = site.client.jobs()
    assert named in site.sh(command, code=1)
    assert [job.id for job in site.client.jobs()] == [job.id for job in before]


def test_the_admin_maps_partitions_constraints_and_cards(site, tmp_path):
    names = tmp_path / "names.toml"
    names.write_text(
        '[partitions]\nold = "main"\n[constraints]\nsky = "colour=blue"\nib = ""\n[gpu_types]\nK80 = ""\n'
    )
    env = {"GRIDDEN_SLURM_CONFIG": str(names)}
    script = "--wrap 'echo $SLURM_JOB_PARTITION $SLURMD_NODENAME $SLURM_GPUS_ON_NODE'"
    assert (
        site.sh(
            f"sbatch -QW -p x,old -C 'sky&ib' --gres=gpu:k80:1 -o out {script}; cat out", tmp_path, env=env
        )
        == "old node2 1\n"
    )
    assert "This cluster has main, old" in site.sh("sbatch -p other --wrap true", code=1, env=env)
    names.write_text("partition = 1")
    assert "unknown field `partition`" in site.sh("sinfo", code=1, env=env)


def test_tasks_that_are_not_bound_see_each_others_cards(site, tmp_path):
    options = "--gpus=2 --gpus-per-task=1 --gpu-bind=none --wrap 'srun printenv CUDA_VISIBLE_DEVICES'"
    assert site.sh(f"sbatch -QW -o out {options}; cat out", tmp_path) == "0,1\n0,1\n"


def test_mail_goes_through_sendmail_and_its_text_stays_text(site, tmp_path):
    (tmp_path / "sendmail").write_text(
        f'#!/bin/sh\ncd {tmp_path}; cat > new; echo "$@" > to; mv new mail.$GRIDDEN_EVENT\n'
    )
    (tmp_path / "sendmail").chmod(0o755)
    options = [
        "--mail-type=BEGIN,FAIL",
        "--mail-user=me@example.org,$(id)",
        "-J",
        "x\nBcc: other",
        "--wrap",
        "false",
    ]
    site.run("slurm", "sbatch", *options, cwd=tmp_path, env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    wait_until((tmp_path / "mail.failure").exists)
    began, failed = (
        email.message_from_bytes((tmp_path / f"mail.{it}").read_bytes()) for it in ("start", "failure")
    )
    assert "Began" in began["Subject"] and "Failed" in failed["Subject"] and "Bcc" not in failed
    assert (tmp_path / "to").read_text() == "-oi -- me@example.org $(id)\n"


def test_a_job_without_credentials_runs_steps_and_requeues_itself(site, tmp_path):
    (tmp_path / "job.sh").write_text(
        "#!/bin/bash\nexport GRIDDEN_CREDENTIALS=/none\nsrun echo step\nsqueue\n"
        '[ "$SLURM_RESTART_COUNT" ] && exit\n'
        "scontrol requeue ${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID; sleep 60\n"
    )
    site.sh("sbatch -W -a 1-2 -o %a.out job.sh; sbatch -W -N2 -a 3-4 -o %a.out job.sh", tmp_path)
    for index, steps in ((1, 1), (2, 1), (3, 2), (4, 2)):
        *lines, refusal = (tmp_path / f"{index}.out").read_text().splitlines()
        assert lines == ["step"] * steps and "without credentials" in refusal


def test_steps_keep_their_turns_and_numbers_through_a_restart_of_the_master(site, tmp_path):
    step = f"srun -n1 sh -c 'echo $SLURM_STEP_ID >> log; {until_exists('go')}; echo done >> log'"
    (tmp_path / "job.sh").write_text(f"#!/bin/bash\n{step} &\n{step} &\nwait\n")
    site.sh("sbatch job.sh", tmp_path)
    job = newest(site)
    wait_until((tmp_path / "log").exists)
    site.restart("master")
    site.wait_connected("node1", "node2")
    (tmp_path / "go").touch()
    assert job.wait().state == "success"
    assert (tmp_path / "log").read_text().split() == ["0", "done", "1", "done"]


def test_a_job_that_loses_a_node_says_so_and_can_be_requeued(site, tmp_path):
    number = site.sh(f"sbatch --parsable -N2 --wrap '{until_exists('go')}'", tmp_path).strip()
    job = site.client.job(number)
    follower = wait_until(lambda: job.tasks()[1].machine)
    wait_until((tmp_path / f"slurm-{number}.out").exists)
    os.kill(site.runner_pid(follower), signal.SIGKILL)
    job.wait()
    assert site.sh(f"squeue -h -t all -j {number} -o '%T %r'") == "NODE_FAIL NodeDown\n"
    site.sh(f"touch go; scontrol requeue {number}", tmp_path)
    assert job.wait().state == "success"


def test_srun_gives_a_terminal_in_which_another_step_can_start(site):
    screen = Screen(
        site,
        "slurm",
        "srun",
        "--pty",
        "sh",
        "-c",
        "test -t 0 && srun -i none echo inner; read line; exit $line",
    )
    screen.expect("inner")
    screen.type("6\r")
    assert screen.process.wait(30) == 6
    assert newest(site).tasks()[0].result == "exit:6"


def test_an_allocation_and_its_command_end_together(site):
    for ending in (lambda process: process.terminate(), lambda _: newest(site).stop()):
        process = site.start("slurm", "salloc", "sh", "-c", "echo up; exec sleep 600")
        assert process.stdout.readline() == b"up\n"
        ending(process)
        assert process.communicate(timeout=30)[0] == b""
        assert newest(site).wait().state == "stopped"


def test_others_see_a_job_but_neither_its_command_nor_the_way_in(site):
    number = site.sh("sbatch --parsable --wrap 'sleep 600'").strip()
    other = {"GRIDDEN_CREDENTIALS": str(site.add_user("other"))}
    wait_until(lambda: Client(other["GRIDDEN_CREDENTIALS"]).entries([number])[0].machines)
    assert site.sh(f"squeue -h -j {number} -o '%t %o %Z'; squeue -h --me", env=other) == "R (null) (null)\n"
    for command in (f"srun --jobid {number} true", f"scancel {number}"):
        assert "belongs to" in site.sh(command, code=1, env=other)
    site.client.stop(number)


def test_install_replaces_no_other_program(bare, tmp_path):
    (tmp_path / "srun").write_text("the real one")
    assert "is not gridden's" in bare.run("slurm", "install", tmp_path, code=2).stderr
    assert not (tmp_path / "sbatch").exists()
    assert [bare.run("slurm", "install", "bin").stdout.split()[-1] for _ in range(2)] == ["bin", "date"]
    assert subprocess.check_output([tmp_path / "bin/srun", "--version"]).startswith(b"slurm 23.")
    outage = subprocess.run([tmp_path / "bin/squeue"], env=bare.env, capture_output=True)
    assert (outage.returncode, outage.stdout) == (1, b"")
