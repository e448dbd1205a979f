script <<'E'
show NTASKS ARRAY_TASK_ID >> log
[ -e again ] || { touch again; sbatch --parsable "$0" > second; }
E
ended $(job -n2 -a 7 job.sh); ended $(cat second); cat log

#> NTASKS=2 ARRAY_TASK_ID=7
#slurm> NTASKS=2 ARRAY_TASK_ID=7
#gridden> NTASKS=unset ARRAY_TASK_ID=unset
