script <<'E'
for name in $(compgen -e SLURM_); do [ $name = SLURM_JOB_ID ] || unset $name; done
srun -n1 --cpu-bind=q --cpus-per-task=2 --nodes=1 bash -c 'show NTASKS CPUS_PER_TASK' 2>/dev/null
E
run -c2 job.sh

#> NTASKS=1 CPUS_PER_TASK=2
#> COMPLETED|0:0
