id=$(job --wrap 'echo out; echo err >&2'); ended $id
cat slurm-$id.out; ls | wc -l

#> out
#> err
#> 1
