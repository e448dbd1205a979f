from pathlib import Path

import psij
from psij.executors.batch.slurm import SlurmExecutorConfig

config = SlurmExecutorConfig(queue_polling_interval=1, initial_queue_polling_delay=1)
executor = psij.JobExecutor.get_instance("slurm", config=config)


def submit(text, **more):
    job = psij.Job(psij.JobSpec("/bin/sh", ["-c", text], directory=Path.cwd(), **more))
    executor.submit(job)
    return job


both_nodes = psij.ResourceSpecV1(node_count=2, processes_per_node=1)
jobs = [
    submit(
        "printenv SLURMD_NODENAME", launcher="srun", resources=both_nodes, stdout_path=Path("out").absolute()
    ),
    submit("exit 3"),
    submit("sleep 600"),
]
jobs[2].wait(target_states=[psij.JobState.ACTIVE])
jobs[2].cancel()
for status in [job.wait() for job in jobs]:
    print(status.state, status.exit_code)
