script <<'E'
#SBATCH -N2
for step in a b; do
    srun -N1 -n1 bash -c "touch $step; await '[ -e a -a -e b ]'; echo \$SLURMD_NODENAME" &
done | sort
E
run job.sh

#> node1
#> node2
#> COMPLETED|0:0
