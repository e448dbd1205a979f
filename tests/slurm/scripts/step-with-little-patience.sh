run -N1 -n2 --wrap 'srun -W1 sh -c "sleep \$((SLURM_PROCID * 600))" 2>/dev/null; echo the rest was ended'

#> the rest was ended
#> COMPLETED|0:0
