run --wrap 'srun true'; sacct -nP -j $id -o JobID | sed "s/$id/ID/"

#> COMPLETED|0:0
#> ID
#> ID.batch
#slurm> ID.0
