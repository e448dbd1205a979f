script <<'E'
#SBATCH -N1 -n2
exec 2>/dev/null
srun bash -c '((SLURM_PROCID)) || exit 1; sleep 1; echo the other went on'; echo $?
srun --kill-on-bad-exit bash -c '((SLURM_PROCID)) || exit 1; sleep 300; echo not reached' || echo ended both
E
run job.sh

#> the other went on
#> 1
#> ended both
#> COMPLETED|0:0
