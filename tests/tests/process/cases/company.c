/* Work for a process that also holds a sanitizer, an allocator or a language's runtime. */
#include "case.h"

static void *take_events(void *pair)
{
	struct end *end = &((struct pair *)pair)->b;
	for (int count = 0; count < 200; count++) {
		struct ibv_wc done;
		CHECK(rdma_get_recv_comp(end->id, &done) == 1 && !done.status && end->buffer[0] == (char)count);
		post_receive(end);
		post_send(end);
		complete(end->id->send_cq);
	}
	return NULL;
}

static void *trade_messages(void *unused)
{
	struct pair *pair = connected();
	post_receive(&pair->b);
	pthread_t other = start_thread(take_events, pair);
	for (int count = 0; count < 200; count++) {
		pair->a.buffer[0] = count;
		post_receive(&pair->a);
		post_send(&pair->a);
		complete(pair->a.id->send_cq);
		complete(pair->a.id->recv_cq);
	}
	join(other);
	destroy(pair);
	return NULL;
}

CASE(threads_poll_and_sleep_for_their_messages)
{
	trade_messages(NULL);
	converse(NULL);
}

/* For Go, when this file is a library. */
void work(void)
{
	host.s_addr = htonl(INADDR_LOOPBACK);
	threads_poll_and_sleep_for_their_messages();
}

void Java_Host_work(void)
{
	work();
}
