for turn in 1 2 3; do id=$(job -J only-one -d singleton --wrap "echo in $turn >> log; sleep 0.3; echo out >> log"); done
ended $id; cat log

#> in 1
#> out
#> in 2
#> out
#> in 3
#> out
