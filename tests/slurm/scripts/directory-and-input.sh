mkdir work; echo given > work/in
id=$(job -D work -i in -o out --wrap 'basename $PWD; cat; [ $SLURM_SUBMIT_DIR != $PWD ] && echo elsewhere'); ended $id
cat work/out

#> work
#> given
#> elsewhere
