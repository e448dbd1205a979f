"""Prints what Lightning and JAX make of the environment."""

from jax._src.clusters.slurm_cluster import SlurmCluster
from lightning.fabric.plugins.environments import SLURMEnvironment

lightning = jax = "absent"
if SLURMEnvironment.detect():
    it = SLURMEnvironment()
    it.validate_settings(num_devices=2, num_nodes=2)
    lightning = f"{it.global_rank()} of {it.world_size()}, local {it.local_rank()}, node {it.node_rank()}"
    lightning += f", at {it.main_address}:{it.main_port}"
if SlurmCluster.is_env_present():
    it = SlurmCluster
    jax = f"{it.get_process_id()} of {it.get_process_count()}, local {it.get_local_process_id()}"
    jax += f", at {it.get_coordinator_address(None, None)}"
print(f"lightning: {lightning}; jax: {jax}")
