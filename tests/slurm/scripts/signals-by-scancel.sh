script <<'E'
trap 'echo shell >> got' USR1
srun bash -c 'trap "echo step >> got" USR1; touch ready; while :; do sleep 0.1; done' 2>/dev/null &
while :; do wait; done
E
id=$(job job.sh); await '[ -e ready ]'
scancel --signal=USR1 $id; await '[ -e got ]'; sleep 0.5; cat got; rm got
scancel -b $id -s SIGUSR1; await '[ -e got ]'; sleep 0.5; cat got
scancel $id; ended $id; state $id

#> step
#> shell
#> CANCELLED|0:0
