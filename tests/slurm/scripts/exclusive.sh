script <<< 'show CPUS_ON_NODE JOB_CPUS_PER_NODE TASKS_PER_NODE NTASKS; srun echo task'
run --exclusive -N2 job.sh

#> CPUS_ON_NODE=8 JOB_CPUS_PER_NODE=8(x2) TASKS_PER_NODE=8(x2) NTASKS=unset
#> task
#> task
#> COMPLETED|0:0
