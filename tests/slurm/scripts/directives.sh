script <<'E'

# a comment
#SBATCH -J "two words" -c2   # it's a comment too
#SBATCH --comment='$HOME' --mem 100
 #SBATCH --ntasks=4
##SBATCH --nodes=2
true
#SBATCH --mem=5G
show JOB_NAME CPUS_PER_TASK MEM_PER_NODE NTASKS NNODES
squeue -h -j $SLURM_JOB_ID -o %k
E
run job.sh

#> JOB_NAME=two words CPUS_PER_TASK=2 MEM_PER_NODE=100 NTASKS=unset NNODES=1
#> $HOME
#> COMPLETED|0:0
