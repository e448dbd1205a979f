id=$(job --job x --part=main --tasks-per-node 2 -N1 -Hc1 --nice --wrap true)
squeue -h -j $id -o '%j %P %D %C %r'; scancel $id
code sbatch --no-such-option --wrap true
code sbatch --m=3 --wrap true
code sbatch -n many --wrap true

#> x main 1 2 JobHeldUser
#> exit 255
#> exit 255
#> exit 1
