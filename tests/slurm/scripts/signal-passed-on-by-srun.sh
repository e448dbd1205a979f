script <<'E'
srun bash -c 'trap "echo the task has it; exit" USR1; sleep 600 & touch ready; wait' &
await '[ -e ready ]'; sleep 0.5; kill -USR1 $!; wait $!
E
run job.sh

#> the task has it
#> COMPLETED|0:0
