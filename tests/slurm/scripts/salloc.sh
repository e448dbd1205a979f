salloc -Q -N2 bash -c 'show JOB_NAME NNODES NTASKS; echo ${SLURMD_NODENAME-here}; echo $SLURM_JOB_ID > id
    srun bash -c "echo \$SLURMD_NODENAME" | sort; exit 4'
echo "exit $?"; ended $(cat id); state $(cat id)

#> JOB_NAME=interactive NNODES=2 NTASKS=unset
#> here
#> node1
#> node2
#> exit 4
#> FAILED|4:0
