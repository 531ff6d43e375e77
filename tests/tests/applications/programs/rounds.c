/*
 * Usage: rounds STOP_FILE
 *
 * An MPI job that repeats checked point-to-point exchanges and an allreduce until the file exists.
 *
 * Each exchange maps its buffers, uses them twice, and unmaps them while libfabric has them in
 * its registration cache. The next mapping tends to have the same address and other pages.
 */

#include <mpi.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

/* Words in an inline message, an eager one, and one that the receiver fetches with a Read. */
static const int lengths[] = { 3, 1001, 131075 };
static const int allreduce_length = 70001;

static int rank, ranks;

static void check(int holds, const char *what)
{
	if (!holds) {
		fprintf(stderr, "rank %d: wrong %s\n", rank, what);
		MPI_Abort(MPI_COMM_WORLD, 1);
	}
}

static uint64_t word(int round, int from, int to, int index)
{
	return (uint64_t)round << 40 | (uint64_t)from << 36 | (uint64_t)to << 32 | index;
}

/* Two buffers of `length` words, whose pages are untouched. */
static uint64_t *map(int length)
{
	void *words = mmap(NULL, 2 * length * sizeof(uint64_t), PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	check(words != MAP_FAILED, "mapping");
	return words;
}

static void unmap(uint64_t *words, int length)
{
	check(!munmap(words, 2 * length * sizeof(uint64_t)), "unmapping");
}

static void exchange(int round, int distance, int length)
{
	int to = (rank + distance) % ranks, from = (rank + ranks - distance) % ranks;
	uint64_t *out = map(length), *in = out + length;
	for (int turn = 2 * round; turn < 2 * round + 2; turn++) {
		for (int i = 0; i < length; i++)
			out[i] = word(turn, rank, to, i);
		MPI_Sendrecv(out, length, MPI_UINT64_T, to, 0, in, length, MPI_UINT64_T, from, 0,
			     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		for (int i = 0; i < length; i++)
			check(in[i] == word(turn, from, rank, i), "message");
	}
	unmap(out, length);
}

static void allreduce(int round, int length)
{
	uint64_t *terms = map(length), *sums = terms + length;
	for (int i = 0; i < length; i++)
		terms[i] = word(round, rank, 0, i);
	MPI_Allreduce(terms, sums, length, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
	for (int i = 0; i < length; i++) {
		for (int from = 0; from < ranks; from++)
			sums[i] -= word(round, from, 0, i);
		check(sums[i] == 0, "sum");
	}
	unmap(terms, length);
}

/* Names this rank's host, and counts the ranks that MPI thinks could share memory with it. */
static void introduce(void)
{
	char host[MPI_MAX_PROCESSOR_NAME];
	int length, sharing;
	MPI_Comm node;
	MPI_Get_processor_name(host, &length);
	MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
	MPI_Comm_size(node, &sharing);
	MPI_Comm_free(&node);
	printf("rank %d of %d is 1 of %d on %s\n", rank, ranks, sharing, host);
}

int main(int argc, char **argv)
{
	/* The launcher gives each rank a session of its own, in which it would spin for ever. */
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	alarm(600);
	setvbuf(stdout, NULL, _IOLBF, 0);
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	check(argc == 2, "usage");
	introduce();
	for (int round = 0, stop = 0; !stop; round++) {
		for (int distance = 1; distance < ranks; distance++)
			for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++)
				exchange(round, distance, lengths[i]);
		allreduce(round, allreduce_length);
		stop = !access(argv[1], F_OK);
		MPI_Allreduce(MPI_IN_PLACE, &stop, 1, MPI_INT, MPI_LOR, MPI_COMM_WORLD);
		if (rank == 0)
			printf("round %d verified\n", round);
	}
	MPI_Finalize();
}
