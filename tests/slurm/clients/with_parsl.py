import parsl
from parsl.executors import HighThroughputExecutor
from parsl.launchers import SrunLauncher
from parsl.providers import SlurmProvider


@parsl.python_app
def where(folder):
    """It waits until the other has begun, so that each node's one worker gets a call."""
    import os
    import time

    open(f"{folder}/{os.environ['SLURMD_NODENAME']}.here", "w").close()
    while sum(name.endswith(".here") for name in os.listdir(folder)) < 2:
        time.sleep(0.1)
    return os.environ["SLURMD_NODENAME"]


provider = SlurmProvider("main", nodes_per_block=2, launcher=SrunLauncher(), walltime="00:05:00")
executor = HighThroughputExecutor(address="127.0.0.1", max_workers_per_node=1, provider=provider)
with parsl.load(parsl.Config([executor], usage_tracking=0)):
    print("ran on", *sorted(call.result() for call in [where("."), where(".")]))
