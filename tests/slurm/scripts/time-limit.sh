id=$(job -t 1 --wrap 'touch ready; sleep 600'); await '[ -e ready ]'
# Slurm cannot have less than a minute.
[ "$REAL_SLURM" ] || gridden update $id --time-limit 1s
ended $id; state $id; squeue -h -t all -j $id -o '%t %r'

#> TIMEOUT|0:0
#> TO TimeLimit
