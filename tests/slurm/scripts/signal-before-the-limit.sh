script <<'E'
trap 'echo shell; exit' USR1
srun bash -c 'trap "echo step; exit" USR1; sleep 600 & wait' &
wait
E
run -t 1 --signal=USR1@57 job.sh
run -t 1 --signal=B:USR1@57 job.sh | grep -v '^s\(run\|lurmstepd\)'

#> step
#> COMPLETED|0:0
#> shell
#> COMPLETED|0:0
