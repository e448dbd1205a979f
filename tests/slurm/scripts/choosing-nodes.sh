for choice in --nodelist=node2 '-x node[2]' -Cblue '-C lab&red' '-C (red|blue)&blue'; do
    set -f; run $choice --wrap 'echo $SLURMD_NODENAME' | head -1
done
code sbatch -C green --wrap true
code sbatch -w node7 --wrap true

#> node2
#> node1
#> node2
#> node1
#> node2
#> exit 1
#> exit 1
