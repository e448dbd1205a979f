first=$(job -H -a 1-2 --wrap 'touch done.$SLURM_ARRAY_TASK_ID')
id=$(job -d afterany:${first}_1 -o out --wrap 'ls done.1')
code sbatch -d afterok:${first}_1 --wrap true
scontrol release $first; ended $id; cat out

#slurm> exit 0
#gridden> exit 1
#> done.1
