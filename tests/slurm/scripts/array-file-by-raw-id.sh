id=$(job -a 1-3 -o '%j.out' --wrap 'echo $SLURM_JOB_ID; srun -o step-%A_%a_%t echo in a step'); ended $id
for file in *.out; do [ $file = $(cat $file).out ] && echo named by its id; done
cat step-${id}_{1,2,3}_0

#> named by its id
#> named by its id
#> named by its id
#> in a step
#> in a step
#> in a step
