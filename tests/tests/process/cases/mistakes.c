/* Mistakes that a sanitizer must still report. */
#include "case.h"

CASE(a_message_arrives_in_a_freed_buffer)
{
	struct pair *pair = connected();
	char *buffer = malloc(sizeof pair->a.buffer);
	struct ibv_mr *mr = rdma_reg_msgs(pair->b.id, buffer, sizeof pair->a.buffer);
	CHECK(mr && !rdma_post_recv(pair->b.id, NULL, buffer, mr->length, mr));
	free(buffer);
	post_send(&pair->a);
	complete(pair->b.id->recv_cq);
}

static volatile int unguarded;

static void *add_one(void *unused)
{
	unguarded++;
	return NULL;
}

CASE(two_threads_race_after_a_message)
{
	greet(connected());
	pthread_t other = start_thread(add_one, NULL);
	usleep(50000);
	add_one(NULL);
	join(other);
}
