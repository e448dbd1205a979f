id=$(job -o out --wrap 'echo begun; touch ready; sleep 600'); await '[ -e ready ]'; scancel $id; ended $id
grep -oE 'begun|CANCELLED AT' out

#> begun
#slurm> CANCELLED AT
