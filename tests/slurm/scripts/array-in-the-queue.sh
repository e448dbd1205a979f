id=$(job -a 1-5%1 --wrap 'touch runs; sleep 600'); await '[ -e runs ]'
queue() { squeue -h -j $id "$@" | sed "s/^${id}_/ID_/" | sort; echo; }
queue -o '%i %t'
scancel ${id}_3; queue -r -o '%i %t %K'
scancel -t PD $id; queue -o '%i %T'
scancel $id; ended $id; state ${id}_1 State

#> ID_1 R
#> ID_[2-5%1] PD
#>
#> ID_1 R 1
#> ID_2 PD 2
#> ID_4 PD 4
#> ID_5 PD 5
#>
#> ID_1 RUNNING
#>
#> CANCELLED
