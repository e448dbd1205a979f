id=$(job -J name -w node2 -o '%x-%j-%J-%A-%a-%u-%N-%n-%t-%s-%9j-100%%-{x}.out' --wrap true); ended $id
ls | sed "s/$(printf %09d $id)/PADDED/; s/-$id-$id-$id-/-ID-ID-ID-/"

#> name-ID-ID-ID-4294967294-root-node2-0-0-batch-PADDED-100%-{x}.out
