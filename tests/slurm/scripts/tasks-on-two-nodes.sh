run -N2 -n4 --wrap 'echo $SLURM_TASKS_PER_NODE'

#slurm> 3,1
#gridden> 2(x2)
#> COMPLETED|0:0
