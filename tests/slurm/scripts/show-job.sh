id=$(job -H -J shown -t 5 -o '%j.out' --comment=note --wrap true)
scontrol show job $id | grep -oE '\b(JobName|JobState|Reason|TimeLimit|Comment|StdOut|Requeue|Restarts)=\S*' |
    sed "s|$PWD/$id|HERE/ID|"
scancel $id

#> JobName=shown
#> JobState=PENDING
#> Reason=JobHeldUser
#> Requeue=1
#> Restarts=0
#> TimeLimit=00:05:00
#> Comment=note
#> StdOut=HERE/ID.out
