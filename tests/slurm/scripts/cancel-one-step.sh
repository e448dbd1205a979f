script <<< 'srun sh -c "touch ready; exec sleep 600" 2>/dev/null; echo the script went on'
id=$(job -o out job.sh); await '[ -e ready ]'; scancel $id.0; ended $id; cat out; state $id

#> the script went on
#> COMPLETED|0:0
