script <<< 'show NNODES NTASKS TASKS_PER_NODE; srun echo task | wc -l'
run -n12 --exclusive job.sh

#> NNODES=2 NTASKS=12 TASKS_PER_NODE=6(x2)
#> 12
#> COMPLETED|0:0
