run -N2 --wrap 'srun -o %t-%n-%s.out -e both.err sh -c "echo out \$SLURM_PROCID; echo err >&2"'
head *-0.out both.err

#> COMPLETED|0:0
#> ==> 0-0-0.out <==
#> out 0
#>
#> ==> 1-1-0.out <==
#> out 1
#>
#> ==> both.err <==
#> err
#> err
