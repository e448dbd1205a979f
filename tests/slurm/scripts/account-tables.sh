id=$(job -J a-long-job-title -A root -c2 -w node1 --wrap 'exit 2'); ended $id
plain() { sed "s/^$id\([.a-z]*\) */ID\1 /"; }
sacct -j $id | plain
sacct -o JobID,State,NodeList --parsable2 -j $id -j 99999999 | plain
sacct -X --noheader --format=jobid,state%20,nodelist%-8 --job $id | plain
sacct -X -P --clusters all -n --format=JobIdRaw,State --starttime $(date +%FT%H:00 -d -2days) --endtime now \
    --name a-long-job-title | grep "^$id|" | plain
code sacct -nu root -o Account%256 '|' tail -1

#> JobID           JobName  Partition    Account  AllocCPUS      State ExitCode
#> ------------ ---------- ---------- ---------- ---------- ---------- --------
#> ID a-long-jo+       main       root          2     FAILED      2:0
#> ID.batch batch                  root          2     FAILED      2:0
#> JobID|State|NodeList
#> ID |FAILED|node1
#> ID.batch |FAILED|node1
#> ID FAILED node1
#> ID |FAILED
#> exit 1
