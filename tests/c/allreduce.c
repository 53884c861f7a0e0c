/* An MPI all-reduce of several sizes up to its argument, whose every element each rank checks. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { LONGEST = 1 << 20 };

int main(int argc, char **argv)
{
	int rank, ranks, length;
	char host[MPI_MAX_PROCESSOR_NAME];
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	MPI_Get_processor_name(host, &length);

	long *ours = malloc(LONGEST * sizeof *ours), *sum = malloc(LONGEST * sizeof *sum);
	for (int count = 1; count <= (argc > 1 ? atoi(argv[1]) : LONGEST); count *= 16) {
		for (long index = 0; index < count; index++)
			ours[index] = (rank + 1) * (index + count);
		MPI_Allreduce(ours, sum, count, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
		for (long index = 0; index < count; index++) {
			if (sum[index] == ranks * (ranks + 1) / 2 * (index + count))
				continue;
			printf("rank %d: element %ld of %d is wrong\n", rank, index, count);
			MPI_Abort(MPI_COMM_WORLD, 1);
		}
	}
	printf("rank %d of %d on %s: every sum is right\n", rank, ranks, host);
	return MPI_Finalize();
}
