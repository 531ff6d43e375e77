/* The device does not depend on the stack, privilege or namespace of its first caller. */
#include "case.h"

#include <sched.h>
#include <ucontext.h>

static void converse_and_sleep(void)
{
	struct pair *pair = connected();
	struct ibv_wc done;
	union ibv_gid gid;
	CHECK(!ibv_query_gid(pair->a.id->verbs, 1, 0, &gid));
	post_nothing(&pair->a);
	CHECK(rdma_get_send_comp(pair->a.id, &done) == 1);
	greet(pair);
	destroy(pair);
}

CASE(a_fibre_with_a_stack_of_32_kib_can_be_the_first_caller)
{
	enum { GUARD = 1 << 20, STACK = 32 << 10 };
	static ucontext_t caller, fibre;
	char *memory = mmap(NULL, GUARD + STACK, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK(!mprotect(memory + GUARD, STACK, PROT_READ | PROT_WRITE) && !getcontext(&fibre));
	fibre.uc_stack = (stack_t){ .ss_sp = memory + GUARD, .ss_size = STACK };
	fibre.uc_link = &caller;
	makecontext(&fibre, converse_and_sleep, 0);
	CHECK(!swapcontext(&caller, &fibre));
}

static int has_packet_socket(void)
{
	char table[4096] = "";
	int fd = open("/proc/net/packet", O_RDONLY);
	CHECK(read(fd, table, sizeof table - 1) > 0 && !close(fd));
	return strchr(table, '\n')[1];
}

/* siw refuses every verb after this. */
UWARP_CASE(a_process_that_opened_the_device_as_root_keeps_our_tcp_as_another_user)
{
	struct ibv_context **devices = rdma_get_devices(NULL);
	CHECK(devices && *devices && !has_packet_socket());
	CHECK(!setgid(65534) && !setuid(65534));
	converse(NULL);
	/* For longer than a network that nothing uses would last. */
	sleep(3);
	greet(connected());
	CHECK(has_packet_socket());
}

UWARP_CASE(a_process_that_gives_up_root_first_gets_kernel_sockets)
{
	CHECK(!setgid(65534) && !setuid(65534));
	greet(connected());
	CHECK(!has_packet_socket());
}

static void enter_new_namespace(void)
{
	CHECK(!unshare(CLONE_NEWNET) && !system("ip link set lo up"));
	host.s_addr = htonl(INADDR_LOOPBACK);
}

/* siw serves only the first namespace. */
UWARP_CASE(a_bind_in_another_namespace_fails_and_old_connections_carry_on)
{
	struct pair *pair = connected();
	enter_new_namespace();
	int said = memfd_create("said", 0);
	char line[256] = "";
	CHECK(dup2(said, STDERR_FILENO) >= 0);
	FAILS(bind_to(new_id(), 0), ENODEV);
	CHECK(pread(said, line, sizeof line - 1, 0) > 0 && strstr(line, "network namespace"));
	greet(pair);
}

UWARP_CASE(a_process_with_no_objects_left_starts_afresh_in_another_namespace)
{
	converse(NULL);
	EVENTUALLY(!has_packet_socket());
	enter_new_namespace();
	converse(NULL);
}
