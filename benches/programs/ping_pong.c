/* Usage: ping_pong SIZE COUNT [SIZE COUNT]...
 *
 * Two MPI ranks pass a message to and fro. For each size, the first prints the median of half
 * the round trip, in microseconds. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int ascending(const void *a, const void *b)
{
	double x = *(const double *)a, y = *(const double *)b;

	return (x > y) - (x < y);
}

static double one_way(int rank, char *message, int size)
{
	double start = MPI_Wtime();

	if (rank == 0)
		MPI_Send(message, size, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
	MPI_Recv(message, size, MPI_BYTE, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	if (rank == 1)
		MPI_Send(message, size, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
	return (MPI_Wtime() - start) * 1e6 / 2;
}

int main(int argc, char **argv)
{
	int rank;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	for (int arg = 1; arg + 1 < argc; arg += 2) {
		int size = atoi(argv[arg]), count = atoi(argv[arg + 1]);
		char *message = malloc(size);
		double *times = calloc(count, sizeof(*times));

		if (!message || !times)
			MPI_Abort(MPI_COMM_WORLD, 1);
		memset(message, 1, size);
		for (int warm_up = 0; warm_up < count / 10; warm_up++)
			one_way(rank, message, size);
		for (int i = 0; i < count; i++)
			times[i] = one_way(rank, message, size);
		qsort(times, count, sizeof(*times), ascending);
		if (rank == 0)
			printf("%f\n", times[count / 2]);
		free(times);
		free(message);
	}
	return MPI_Finalize();
}
