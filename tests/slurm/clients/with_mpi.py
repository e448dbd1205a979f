from mpi4py import MPI

world = MPI.COMM_WORLD
total = world.allreduce(world.rank)
if world.rank == 0:
    print(total, "from", world.size, "ranks")
