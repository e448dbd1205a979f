script <<'E'
#SBATCH -N1 -n2
for step in 1 2 3 4; do
    srun -n1 --exclusive bash -c 'echo + >> log; await "[ \$(grep -c + log) -ge 2 ]"; sleep 0.5; echo - >> log' &
done 2>/dev/null
wait
awk '/\+/ && ++now > most { most = now } /-/ { now-- } END { print "at most", most, "of", NR / 2 }' log
for step in 1 2; do srun -n1 sh -c 'echo in; sleep 0.5; echo out' & done 2>/dev/null; wait
for step in a b; do srun -n1 --overlap bash -c "touch $step; await '[ -e a -a -e b ]'" & done; wait
echo overlapped
E
run job.sh

#> at most 2 of 4
#> in
#> out
#> in
#> out
#> overlapped
#> COMPLETED|0:0
