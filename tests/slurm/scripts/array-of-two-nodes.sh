script <<< 'srun bash -c "show ARRAY_TASK_ID NODEID NNODES" | sort; echo $SLURM_ARRAY_JOB_ID >> parents'
id=$(job -N2 -a 1-3%2 job.sh); ended $id
cat slurm-${id}_{1,2,3}.out; state $id JobID,State | sed "s/^${id}_/ID_/" | sort; state ${id}_2
[ $(sort -u parents) = $id ] && echo one parent
ended $(job -N2 -a 1-3%1 --wrap 'echo $SLURM_ARRAY_TASK_ID >> order'); cat order

#> ARRAY_TASK_ID=1 NODEID=0 NNODES=2
#> ARRAY_TASK_ID=1 NODEID=1 NNODES=2
#> ARRAY_TASK_ID=2 NODEID=0 NNODES=2
#> ARRAY_TASK_ID=2 NODEID=1 NNODES=2
#> ARRAY_TASK_ID=3 NODEID=0 NNODES=2
#> ARRAY_TASK_ID=3 NODEID=1 NNODES=2
#> ID_1|COMPLETED
#> ID_2|COMPLETED
#> ID_3|COMPLETED
#> COMPLETED|0:0
#> one parent
#> 1
#> 2
#> 3
