import os
import sys
import time

import submitit


def place(_=None):
    job = submitit.JobEnvironment()
    return f"{job.global_rank} {job.node} {job.local_rank} {job.num_tasks}"


class Training:
    def __call__(self, resumed):
        if not resumed:
            time.sleep(600)
        return f"resumed, after {os.environ['SLURM_RESTART_COUNT']} restart"

    def checkpoint(self, _):
        return submitit.helpers.DelayedSubmission(self, True)


executor = submitit.AutoExecutor(folder="logs")
executor.update_parameters(timeout_min=1, mem_gb=1, slurm_partition="gpu", slurm_account="lab")
if sys.argv[1] == "array":
    executor.update_parameters(slurm_array_parallelism=2)
    for job in executor.map_array(lambda number: number * number, [1, 2, 3, None]):
        print("failed" if job.exception() else job.result())
elif sys.argv[1] == "nodes":
    executor.update_parameters(nodes=2, tasks_per_node=2, gpus_per_node=1)
    for job in [executor.submit(place), *executor.map_array(place, [1, 2])]:
        print(*job.results(), sep="\n")
else:
    executor.update_parameters(slurm_signal_delay_s=55, nodes=int(sys.argv[2]))
    print(executor.submit(Training(), False).results()[0])
