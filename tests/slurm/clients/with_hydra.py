import os
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig


@hydra.main(version_base=None)
def train(config):
    result = Path(HydraConfig.get().runtime.output_dir, "result")
    result.write_text(f"rate {config.rate} in task {os.environ['SLURM_ARRAY_TASK_ID']}")


train()
