script <<< 'echo ${MINE-unset} ${X-unset} ${Y-unset}; export LATE=1; srun /bin/sh -c "echo \${LATE-unset}"'
export MINE=mine Y=y
run job.sh
run --export=ALL,X=2 job.sh
run --export=X=2,Y job.sh
run --export=NONE job.sh

#> mine unset y
#> 1
#> COMPLETED|0:0
#> mine 2 y
#> 1
#> COMPLETED|0:0
#> unset 2 y
#> unset
#> COMPLETED|0:0
#> unset unset unset
#> unset
#> COMPLETED|0:0
