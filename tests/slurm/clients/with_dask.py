import os

from dask_jobqueue import SLURMCluster
from distributed import Client

if __name__ == "__main__":
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    on_loopback = ["--host", "127.0.0.1", "--no-dashboard"]
    with SLURMCluster(
        cores=1, memory="1GB", log_directory="logs", scheduler_options=local, worker_extra_args=on_loopback
    ) as cluster:
        cluster.scale(jobs=2)
        with Client(cluster) as client:
            client.wait_for_workers(2)
            jobs = set(client.run(os.getenv, "SLURM_JOB_ID").values())
            print(sum(client.gather(client.map(abs, range(100)))), "from", len(jobs), "jobs")
