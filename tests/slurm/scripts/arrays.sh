script <<'E'
#SBATCH --array=0-4:2
show ARRAY_TASK_{ID,MIN,MAX,STEP,COUNT}
echo $SLURM_JOB_ID > id.$SLURM_ARRAY_TASK_ID; echo $SLURM_ARRAY_JOB_ID >> parents
exit $((SLURM_ARRAY_TASK_ID == 2))
E
id=$(job job.sh); ended $id
cat slurm-${id}_{0,2,4}.out; state $id JobID,State | sed "s/^${id}_/ID_/" | sort
echo $(sort -u id.* | wc -l) ids; [[ $(cat id.4) = $id && $(sort -u parents) = $id ]] && echo the last has the parent\'s
state ${id}_2; [ "$(state ${id}_2 JobIDRaw)" = $(cat id.2) ] && state $(cat id.2)

#> ARRAY_TASK_ID=0 ARRAY_TASK_MIN=0 ARRAY_TASK_MAX=4 ARRAY_TASK_STEP=2 ARRAY_TASK_COUNT=3
#> ARRAY_TASK_ID=2 ARRAY_TASK_MIN=0 ARRAY_TASK_MAX=4 ARRAY_TASK_STEP=2 ARRAY_TASK_COUNT=3
#> ARRAY_TASK_ID=4 ARRAY_TASK_MIN=0 ARRAY_TASK_MAX=4 ARRAY_TASK_STEP=2 ARRAY_TASK_COUNT=3
#> ID_0|COMPLETED
#> ID_2|FAILED
#> ID_4|COMPLETED
#> 3 ids
#> the last has the parent's
#> FAILED|1:0
#> FAILED|1:0
