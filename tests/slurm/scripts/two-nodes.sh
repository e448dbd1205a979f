script <<'E'
#SBATCH -N2 --ntasks-per-node=2 -c2
echo once, on $SLURMD_NODENAME ${RANK-with no rank} | sed 's/node[12]/a node/'
show NNODES NTASKS NPROCS NTASKS_PER_NODE TASKS_PER_NODE JOB_CPUS_PER_NODE CPUS_ON_NODE
scontrol show hostnames | sort
[ "$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -1)" = $SLURMD_NODENAME ] && echo on the first
E
run job.sh; state $id NNodes,AllocCPUS,NodeList

#> once, on a node with no rank
#> NNODES=2 NTASKS=4 NPROCS=4 NTASKS_PER_NODE=2 TASKS_PER_NODE=2(x2) JOB_CPUS_PER_NODE=4(x2) CPUS_ON_NODE=4
#> node1
#> node2
#> on the first
#> COMPLETED|0:0
#> 2|8|node[1-2]
