code sbatch -W --wrap true
code sbatch --wait --wrap 'exit 7'
code sbatch -W --wrap 'kill -9 $$'
code sbatch -W -a 1-3 --wrap 'exit $((SLURM_ARRAY_TASK_ID == 2 ? 5 : 0))'

#> exit 0
#> exit 7
#> exit 1
#> exit 5
