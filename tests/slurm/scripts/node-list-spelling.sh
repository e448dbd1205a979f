run -N2 --wrap 'echo $SLURM_JOB_NODELIST | sed s/node2,node1/node1,node2/'

#slurm> node[1-2]
#gridden> node1,node2
#> COMPLETED|0:0
