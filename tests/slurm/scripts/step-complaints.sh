run -w node1 -n2 --wrap 'srun sh -c "exit \$SLURM_PROCID"'
run -N2 --wrap 'srun -n1 echo alone'

#> srun: error: node1: task 1: Exited with exit code 1
#> FAILED|1:0
#> srun: Warning: can't run 1 processes on 2 nodes, setting nnodes to 1
#> alone
#> COMPLETED|0:0
