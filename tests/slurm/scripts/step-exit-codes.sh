script <<'E'
#SBATCH -N1 -n2
exec 2>/dev/null
srun bash -c 'exit $((SLURM_PROCID + 3))'; echo $?
srun -n1 bash -c 'kill -TERM $$'; echo $?
srun no-such-program; echo $?
srun -n9 true; echo $?
srun -N2 true; echo $?
E
run job.sh

#> 4
#> 143
#> 2
#> 1
#> 1
#> COMPLETED|0:0
