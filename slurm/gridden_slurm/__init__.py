"""Slurm's commands, as a translation onto gridden's Python API. docs/slurm.md says how far it goes."""

COMMANDS = ("sacct", "sacctmgr", "salloc", "sbatch", "scancel", "scontrol", "sinfo", "squeue", "srun")
# Tools choose what to send by this. It is the oldest release that makes missing output folders.
SLURM_VERSION = "23.02.0"
CLUSTER_NAME = "gridden"
