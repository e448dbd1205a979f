script <<< 'trap "touch term; await \"[ -e go ]\"; echo saved > saved; exit" TERM; touch ready; sleep 600 & wait'
id=$(job job.sh); await '[ -e ready ]'; scancel $id; await '[ -e term ]'
squeue -h -j $id -o %t; touch go; ended $id; cat saved; state $id

#> CG
#> saved
#> CANCELLED|0:0
