script <<'E'
#SBATCH -J script -c 3 --mem-per-cpu=20
show JOB_NAME CPUS_PER_TASK MEM_PER_NODE MEM_PER_CPU
E
SBATCH_JOB_NAME=variable run job.sh
SBATCH_JOB_NAME=variable run -J typed --mem-per-cpu=70 job.sh

#> JOB_NAME=variable CPUS_PER_TASK=3 MEM_PER_NODE=unset MEM_PER_CPU=20
#> COMPLETED|0:0
#> JOB_NAME=typed CPUS_PER_TASK=3 MEM_PER_NODE=unset MEM_PER_CPU=70
#> COMPLETED|0:0
