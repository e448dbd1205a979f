for time in 90 10:00 1:30 1:2:3 100:00:00 2-3 2-3:4 2-3:4:5 0 UNLIMITED; do
    id=$(job -H -t $time --wrap true); echo $time $(squeue -h -j $id -o %l); scancel $id
done
code sbatch -t 1h --wrap true

#> 90 1:30:00
#> 10:00 10:00
#> 1:30 2:00
#> 1:2:3 1:03:00
#> 100:00:00 4-04:00:00
#> 2-3 2-03:00:00
#> 2-3:4 2-03:04:00
#> 2-3:4:5 2-03:05:00
#> 0 UNLIMITED
#> UNLIMITED UNLIMITED
#> exit 255
