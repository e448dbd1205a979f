echo old | tee kept > replaced
ended $(job -o kept --open-mode=append --wrap 'echo new')
ended $(job -o replaced --wrap 'echo new')
head kept replaced

#> ==> kept <==
#> old
#> new
#>
#> ==> replaced <==
#> new
