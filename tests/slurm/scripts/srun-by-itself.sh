echo input | srun -Q -N1 -n2 -J alone bash -c 'echo $(show PROCID NTASKS JOB_NAME) $(cat); echo $SLURM_JOB_ID > id' | sort
ended $(cat id); state $(cat id) JobName,State,ExitCode
code srun sh -c 'exit 5'

#> PROCID=0 NTASKS=2 JOB_NAME=alone input
#> PROCID=1 NTASKS=2 JOB_NAME=alone input
#> alone|COMPLETED|0:0
#> exit 5
