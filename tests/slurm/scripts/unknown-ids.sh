code squeue -j 99999998
code squeue -j 99999998,99999999
code sacct -j 99999999
code scancel 99999999
code scontrol requeue 99999999
code scancel
id=$(job --wrap true); ended $id; code scancel -Q $id

#> exit 1
#> exit 0
#> exit 0
#> exit 0
#> exit 1
#> exit 1
#> exit 0
