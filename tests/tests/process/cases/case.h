/* What the cases share. Each file is a program that runs the case named by its first argument, on
 * the host's address in its second, and exits with status 0 if the device behaved. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define PATIENCE 20 /* seconds */

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define FAILS(call, expected) CHECK((call) == -1 && errno == (expected))
#define EVENTUALLY(condition) \
	for (time_t end = time(NULL) + PATIENCE; !(condition); usleep(200)) \
		if (time(NULL) > end) \
			fail(__FILE__, __LINE__, #condition)

static const char *chosen_name;
static void (*chosen)(void);
static struct in_addr host;

/* Defines a case. The harness finds the names by reading the file. */
#define CASE(name) \
	static void name(void); \
	__attribute__((constructor)) static void offer_##name(int count, char **words) \
	{ \
		if (count == 3 && !strcmp(chosen_name = words[1], #name)) \
			chosen = name; \
	} \
	static void name(void)

/* For what a kernel device cannot show. */
#define UWARP_CASE CASE

__attribute__((noreturn)) void fail(const char *file, int line, const char *what)
{
	dprintf(1, "%s:%d: %s: not so: %s (%m)\n", basename(file), line, chosen_name, what);
	_exit(1);
}

struct end {
	struct rdma_cm_id *id;
	struct ibv_mr *mr;
	char buffer[64];
};

struct pair {
	struct rdma_cm_id *listener;
	struct end a, b;
};

struct rdma_cm_id *new_id(void)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *id;
	CHECK(channel && !rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	return id;
}

void destroy_id_and_channel(struct rdma_cm_id *id)
{
	struct rdma_event_channel *channel = id->channel;
	CHECK(!rdma_destroy_id(id));
	rdma_destroy_event_channel(channel);
}

short readiness(int fd, short events, int milliseconds)
{
	struct pollfd entry = { fd, events };
	CHECK(poll(&entry, 1, milliseconds) >= 0);
	return entry.revents;
}

/* Takes the next event of an id's channel, and returns the id that it is about. */
struct rdma_cm_id *expect(struct rdma_cm_id *on, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;
	CHECK(readiness(on->channel->fd, POLLIN, PATIENCE * 1000));
	CHECK(!rdma_get_cm_event(on->channel, &event));
	if (event->event != type)
		fail(rdma_event_str(event->event), event->status, rdma_event_str(type));
	struct rdma_cm_id *id = event->id;
	rdma_ack_cm_event(event);
	return id;
}

/* A port is in network order, and zero asks for any. */
int bind_to(struct rdma_cm_id *id, in_port_t port)
{
	return rdma_bind_addr(id, (struct sockaddr *)&(struct sockaddr_in){ AF_INET, port, host });
}

struct rdma_cm_id *new_listener(void)
{
	struct rdma_cm_id *id = new_id();
	CHECK(!bind_to(id, 0) && !rdma_listen(id, 8));
	return id;
}

void start_resolving(struct rdma_cm_id *id, in_port_t port)
{
	struct sockaddr_in to = { AF_INET, port, host };
	CHECK(!rdma_resolve_addr(id, NULL, (struct sockaddr *)&to, PATIENCE * 1000));
}

void equip(struct end *end)
{
	struct ibv_qp_init_attr wanted = { .cap = { 8, 8, 1, 1 }, .qp_type = IBV_QPT_RC, .sq_sig_all = 1 };
	CHECK(!rdma_create_qp(end->id, NULL, &wanted));
	CHECK((end->mr = rdma_reg_write(end->id, end->buffer, sizeof end->buffer)));
}

#define DEPTHS .responder_resources = 1, .initiator_depth = 1

void dial(struct end *end, in_port_t port)
{
	start_resolving(end->id = new_id(), port);
	expect(end->id, RDMA_CM_EVENT_ADDR_RESOLVED);
	CHECK(!rdma_resolve_route(end->id, PATIENCE * 1000));
	expect(end->id, RDMA_CM_EVENT_ROUTE_RESOLVED);
	equip(end);
	CHECK(!rdma_connect(end->id, &(struct rdma_conn_param){ DEPTHS }));
}

void answer(struct end *end, struct rdma_cm_id *listener)
{
	end->id = expect(listener, RDMA_CM_EVENT_CONNECT_REQUEST);
	equip(end);
	CHECK(!rdma_accept(end->id, &(struct rdma_conn_param){ DEPTHS }));
	expect(listener, RDMA_CM_EVENT_ESTABLISHED);
}

/* Connects two ends in this process. */
struct pair *connected(void)
{
	struct pair *pair = calloc(1, sizeof *pair);
	pair->listener = new_listener();
	dial(&pair->a, rdma_get_src_port(pair->listener));
	answer(&pair->b, pair->listener);
	expect(pair->a.id, RDMA_CM_EVENT_ESTABLISHED);
	return pair;
}

void destroy(struct pair *pair)
{
	CHECK(!rdma_disconnect(pair->a.id));
	CHECK(!ibv_dereg_mr(pair->a.mr) && !ibv_dereg_mr(pair->b.mr));
	rdma_destroy_qp(pair->a.id);
	rdma_destroy_qp(pair->b.id);
	CHECK(!rdma_destroy_id(pair->b.id));
	destroy_id_and_channel(pair->a.id);
	destroy_id_and_channel(pair->listener);
	free(pair);
}

void complete(struct ibv_cq *cq)
{
	struct ibv_wc done;
	int count;
	EVENTUALLY((count = ibv_poll_cq(cq, 1, &done)));
	CHECK(count == 1 && done.status == IBV_WC_SUCCESS);
}

void post_receive(struct end *end)
{
	CHECK(!rdma_post_recv(end->id, NULL, end->buffer, sizeof end->buffer, end->mr));
}

void post_send(struct end *end)
{
	CHECK(!rdma_post_send(end->id, NULL, end->buffer, sizeof end->buffer, end->mr, 0));
}

/* Posts a Write of no bytes, which needs nothing of the peer's program. */
void post_nothing(struct end *end)
{
	CHECK(!rdma_post_writev(end->id, NULL, NULL, 0, 0, 0, 0));
}

/* One Send from a to b, with its bytes checked. */
void greet(struct pair *pair)
{
	memset(pair->a.buffer, pair->b.buffer[0] + 1, sizeof pair->a.buffer);
	post_receive(&pair->b);
	post_send(&pair->a);
	complete(pair->a.id->send_cq);
	complete(pair->b.id->recv_cq);
	CHECK(!memcmp(pair->a.buffer, pair->b.buffer, sizeof pair->a.buffer));
}

/* Connects, passes messages and destroys all that it made. */
void *converse(void *unused)
{
	struct pair *pair = connected();
	for (int count = 0; count < 20; count++)
		greet(pair);
	destroy(pair);
	return NULL;
}

pthread_t start_thread(void *(*body)(void *), void *argument)
{
	pthread_t thread;
	CHECK(!pthread_create(&thread, NULL, body, argument));
	return thread;
}

void *join(pthread_t thread)
{
	void *result;
	CHECK(!pthread_join(thread, &result));
	return result;
}

/* Like fork, but the child dies with its parent. */
pid_t start_child(void)
{
	pid_t child = fork();
	CHECK(child > 0 || (!child && !prctl(PR_SET_PDEATHSIG, SIGKILL)));
	return child;
}

/* The child's status, in the form of waitpid. */
int status_of(pid_t child)
{
	int status;
	EVENTUALLY(waitpid(child, &status, WNOHANG) == child);
	return status;
}

int main(int count, char **words)
{
	CHECK(chosen && inet_aton(words[2], &host));
	chosen();
	return 0;
}
