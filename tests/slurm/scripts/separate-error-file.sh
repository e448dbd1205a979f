id=$(job -o a.out -e a.err --wrap 'echo out; echo err >&2'); ended $id
head a.out a.err

#> ==> a.out <==
#> out
#>
#> ==> a.err <==
#> err
