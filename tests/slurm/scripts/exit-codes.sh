run --wrap 'exit 3'
run --wrap 'kill -9 $$'
sacct -nP -j $id -o JobName,State,ExitCode

#> FAILED|3:0
#> FAILED|0:9
#> wrap|FAILED|0:9
#> batch|CANCELLED|0:9
