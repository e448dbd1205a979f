first=$(job -H -a 1-2 --wrap 'touch done.$SLURM_ARRAY_TASK_ID')
second=$(job -a 1-2 -d aftercorr:$first -o %a.out --wrap 'ls done.$SLURM_ARRAY_TASK_ID')
scontrol release $first; ended $second; cat 1.out 2.out

#> done.1
#> done.2
