module() { echo "module $*"; }; export -f module
script <<< 'module load x; srun bash -c "module list"'
run job.sh

#> module load x
#> module list
#> COMPLETED|0:0
