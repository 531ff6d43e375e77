/* A process forks, stops and ends as it would with a kernel device. */
#include "case.h"

/* Debian's libibverbs protects registered memory from a child on any kernel device. */
static void fork_with_registered_memory(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	CHECK(devices && *devices && ibv_is_fork_initialized() == IBV_FORK_UNNEEDED);
	struct ibv_pd *pd = ibv_alloc_pd(ibv_open_device(*devices));
	volatile char *memory = aligned_alloc(4096, 4096);
	*memory = 7;
	CHECK(pd && ibv_reg_mr(pd, (void *)memory, 4096, IBV_ACCESS_LOCAL_WRITE));
	pid_t child = start_child();
	if (!child)
		_exit(*memory);
	CHECK(status_of(child) == W_EXITCODE(7, 0));
}

CASE(after_ibv_fork_init_a_child_has_the_registered_memory)
{
	CHECK(!ibv_fork_init());
	fork_with_registered_memory();
}

CASE(with_rdmav_fork_safe_a_child_has_the_registered_memory)
{
	CHECK(!setenv("RDMAV_FORK_SAFE", "1", 1));
	fork_with_registered_memory();
}

static struct pair *last_pair;

static void greet_and_exit_with_7(void)
{
	greet(last_pair);
	_exit(7);
}

static void *connect_for_good(void *unused)
{
	last_pair = connected();
	return NULL;
}

CASE(a_process_ends_with_its_last_thread)
{
	pid_t child = start_child();
	if (!child) {
		connect_for_good(NULL);
		atexit(greet_and_exit_with_7);
		pthread_exit(NULL);
	}
	CHECK(status_of(child) == W_EXITCODE(7, 0));
}

static int *shared_word(void)
{
	int *word = mmap(NULL, sizeof *word, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	CHECK(word != MAP_FAILED);
	return word;
}

static void *outlive_the_others(void *has_finished)
{
	usleep(300000);
	greet(last_pair);
	*(int *)has_finished = 1;
	return NULL;
}

CASE(a_process_outlives_its_main_thread_and_the_one_that_connected)
{
	int *has_finished = shared_word();
	pid_t child = start_child();
	if (!child) {
		join(start_thread(connect_for_good, NULL));
		start_thread(outlive_the_others, has_finished);
		pthread_exit(NULL);
	}
	CHECK(status_of(child) == 0 && *has_finished);
}

static void *exit_soon(void *unused)
{
	usleep(20000);
	exit(0);
}

static void exit_during(void (*work)(struct pair *))
{
	for (int round = 0; round < 10; round++) {
		pid_t child = start_child();
		if (!child) {
			struct pair *pair = connected();
			for (start_thread(exit_soon, NULL);;)
				work(pair);
		}
		CHECK(status_of(child) == 0);
	}
}

CASE(a_thread_that_posts_sees_no_error_while_another_exits)
{
	exit_during(greet);
}

static void connect_again(struct pair *unused)
{
	destroy(connected());
}

CASE(a_thread_that_connects_sees_no_error_while_another_exits)
{
	exit_during(connect_again);
}

CASE(time_spent_stopped_is_not_the_peers_silence)
{
	CHECK(!setenv("UWARP_TIMEOUT", "1s", 1));
	pid_t child = start_child();
	if (!child) {
		struct pair *pair = connected();
		greet(pair);
		raise(SIGSTOP);
		usleep(50000);
		greet(pair);
		exit(0);
	}
	CHECK(waitpid(child, NULL, WUNTRACED) == child);
	/* An idle connection is first probed after 3 s. */
	sleep(5);
	CHECK(!kill(child, SIGCONT) && status_of(child) == 0);
}

/* The status of a process whose peer writes to a region that has been unmapped, protected or cut. */
static int after_a_write_to_memory_taken_away(int way)
{
	pid_t child = start_child();
	if (!child) {
		struct pair *pair = connected();
		int file = memfd_create("region", 0);
		CHECK(!prctl(PR_SET_DUMPABLE, 0) && !ftruncate(file, 4096));
		void *memory = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
		struct ibv_mr *mr = rdma_reg_write(pair->b.id, memory, 4096);
		CHECK(mr && !(way == 0 ? munmap(memory, 4096) : way == 1 ? mprotect(memory, 4096, PROT_READ) : ftruncate(file, 0)));
		CHECK(!rdma_post_write(pair->a.id, NULL, pair->a.buffer, 8, pair->a.mr, 0, (uintptr_t)memory, mr->rkey));
		complete(pair->a.id->send_cq);
		_exit(0);
	}
	return WTERMSIG(status_of(child));
}

/* It is a limit that the manual states. A kernel device pins the pages. */
UWARP_CASE(a_write_to_memory_that_was_taken_away_kills_the_process)
{
	CHECK(after_a_write_to_memory_taken_away(0) == SIGSEGV);
	CHECK(after_a_write_to_memory_taken_away(1) == SIGSEGV);
	CHECK(after_a_write_to_memory_taken_away(2) == SIGBUS);
}
