script <<'E'
echo "run ${SLURM_RESTART_COUNT-first}"
[ "$SLURM_RESTART_COUNT" ] || { trap '' TERM; scontrol requeue $SLURM_JOB_ID; echo $? > code; exit 9; }
E
run job.sh; cat code
run -N2 --open-mode=append job.sh | grep -v slurmstepd
run --no-requeue job.sh > /dev/null; cat code; state $id

#> run 1
#> COMPLETED|0:0
#> 0
#> run 1
#> run first
#> run 1
#> COMPLETED|0:0
#> 1
#> FAILED|9:0
