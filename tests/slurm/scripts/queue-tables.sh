id=$(job -H -J a-long-job-name -t 90 -N2 --wrap true)
plain() { sed "s/ *\b$id\b */ ID /"; }
squeue -j $id | plain
squeue -l -j $id | tail -n +2 | plain
squeue -O JobArrayID,StateCompact,Reason -t all --me -j $id | plain
squeue --format='%i|%T|%.6M|%3j' --states=all --noheader --name a-long-job-name | plain
scancel $id

#>              JOBID PARTITION     NAME     USER ST       TIME  NODES NODELIST(REASON)
#>  ID main a-long-j     root PD       0:00      2 (JobHeldUser)
#>              JOBID PARTITION     NAME     USER    STATE       TIME TIME_LIMI  NODES NODELIST(REASON)
#>  ID main a-long-j     root  PENDING       0:00   1:30:00      2 (JobHeldUser)
#> JOBID               ST                  REASON
#>  ID PD                  JobHeldUser
#>  ID |PENDING|  0:00|a-l
