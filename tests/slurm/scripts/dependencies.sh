first=$(job -H -a 1-2 --wrap 'echo first >> order'); bad=$(job -H --wrap 'exit 1')
ok=$(job -d afterok:$first --wrap 'echo ok >> order')
any=$(job --dependency=afterany:$bad:$ok --wrap 'echo any >> order')
last=$(job -d afternotok:$bad,afterok:$any --wrap 'echo notok >> order')
await "squeue -h -j $ok -o '%t %r' | grep Dependency"
scontrol release $first $bad; ended $last; cat order

#> PD Dependency
#> first
#> first
#> ok
#> any
#> notok
