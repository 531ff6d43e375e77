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
