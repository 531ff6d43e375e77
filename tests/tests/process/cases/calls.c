/* Calls have the manners of a kernel device's: signals, cancellation, dup, readiness and errno. */
#include "case.h"

static volatile sig_atomic_t is_inside, signals_inside;

static void count_signal(int number)
{
	signals_inside += is_inside;
}

static int get_cq_event(struct rdma_cm_id *id)
{
	struct ibv_cq *cq;
	void *context;
	int result = ibv_get_cq_event(id->send_cq_channel, &cq, &context);
	if (!result)
		ibv_ack_cq_events(cq, 1);
	return result;
}

static int get_cm_event(struct rdma_cm_id *id)
{
	struct rdma_cm_event *event;
	return rdma_get_cm_event(id->channel, &event) ?: rdma_ack_cm_event(event);
}

static timer_t new_timer(int flags)
{
	timer_t timer;
	CHECK(!sigaction(SIGALRM, &(struct sigaction){ .sa_handler = count_signal, .sa_flags = flags }, NULL));
	CHECK(!timer_create(CLOCK_MONOTONIC, NULL, &timer));
	return timer;
}

static void set_timer(timer_t timer, long first_us, long interval_us)
{
	struct itimerspec when = { .it_value.tv_nsec = first_us * 1000, .it_interval.tv_nsec = interval_us * 1000 };
	CHECK(!timer_settime(timer, 0, &when, NULL));
}

/* Leaves the queue armed, and uwarp inclined to busy-poll for its next event. */
static void take_quick_events(struct end *end)
{
	for (int count = 0; count < 100; count++) {
		CHECK(!ibv_req_notify_cq(end->id->send_cq, 0));
		post_nothing(end);
		CHECK(!get_cq_event(end->id));
		complete(end->id->send_cq);
	}
	CHECK(!ibv_req_notify_cq(end->id->send_cq, 0));
}

CASE(a_signal_ends_a_wait_for_a_completion_event)
{
	int slept_through = 0;
	for (int round = 0; round < 10; round++) {
		/* Each round has its own process, since busy polls in vain make later ones rare. */
		pid_t child = start_child();
		if (!child) {
			struct pair *pair = connected();
			timer_t timer = new_timer(0);
			take_quick_events(&pair->a);
			set_timer(timer, 60, 20000);
			is_inside = 1;
			FAILS(get_cq_event(pair->a.id), EINTR);
			is_inside = 0;
			_exit(signals_inside > 1 ? 2 : 0);
		}
		int status = status_of(child);
		CHECK(status == 0 || status == W_EXITCODE(2, 0));
		slept_through += !!status;
	}
	/* On any device a signal can come just before the call. */
	CHECK(slept_through <= 4);
}

static void *post_later(void *end)
{
	usleep(50000);
	post_nothing(end);
	return NULL;
}

CASE(a_restarting_signal_does_not_end_a_wait_for_a_completion_event)
{
	struct pair *pair = connected();
	timer_t timer = new_timer(SA_RESTART);
	take_quick_events(&pair->a);
	pthread_t poster = start_thread(post_later, &pair->a);
	/* The other thread must not take the signal. */
	CHECK(!timer_create(CLOCK_MONOTONIC, &(struct sigevent){
		.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGALRM, ._sigev_un._tid = gettid() }, &timer));
	set_timer(timer, 60, 5000);
	is_inside = 1;
	CHECK(!get_cq_event(pair->a.id) && signals_inside);
	join(poster);
}

CASE(a_signal_ends_a_wait_for_a_cm_event)
{
	struct rdma_cm_id *id = new_listener();
	set_timer(new_timer(0), 5000, 5000);
	FAILS(get_cm_event(id), EINTR);
}

static void set_nonblocking(int fd)
{
	CHECK(!fcntl(fd, F_SETFL, O_NONBLOCK));
}

static int (*cancelled_call)(struct rdma_cm_id *);

static void *call_with_cancellation_pending(void *id)
{
	pthread_cancel(pthread_self());
	cancelled_call(id);
	return NULL;
}

static int is_cancellation_point(int (*call)(struct rdma_cm_id *), struct rdma_cm_id *id)
{
	cancelled_call = call;
	return join(start_thread(call_with_cancellation_pending, id)) == PTHREAD_CANCELED;
}

static int open_channel(struct rdma_cm_id *unused)
{
	return !rdma_create_event_channel();
}

CASE(calls_that_do_not_block_are_cancellation_points)
{
	struct pair *pair = connected();
	set_nonblocking(pair->a.id->channel->fd);
	set_nonblocking(pair->a.id->send_cq_channel->fd);
	CHECK(is_cancellation_point(get_cm_event, pair->a.id));
	CHECK(is_cancellation_point(get_cq_event, pair->a.id));
	CHECK(is_cancellation_point(open_channel, NULL));
	greet(pair);
}

CASE(a_duplicate_of_a_cm_channel_is_the_channel)
{
	struct rdma_cm_id *id = new_id();
	int *fd = &id->channel->fd;
	/* The first is a way that no library sees, as with a descriptor that came over a socket. */
	int copies[] = { syscall(SYS_dup, *fd), fcntl(*fd, F_DUPFD_CLOEXEC, 100), dup2(*fd, 200) };
	CHECK(!close(*fd));
	*fd = copies[0];
	start_resolving(id, htons(1));
	*fd = copies[1];
	expect(id, RDMA_CM_EVENT_ADDR_RESOLVED);
	CHECK(!close(copies[0]) && !close(copies[1]));
	*fd = copies[2];
	errno = 0;
	CHECK(!rdma_resolve_route(id, 1000) && !errno);
	expect(id, RDMA_CM_EVENT_ROUTE_RESOLVED);
	CHECK(!readiness(*fd, POLLIN | POLLOUT, 0));
}

CASE(a_descriptor_is_readable_only_with_an_event_and_never_writable)
{
	struct pair *pair = connected();
	struct rdma_cm_id *id = pair->a.id;
	CHECK(!readiness(id->channel->fd, POLLIN | POLLOUT, 0));
	CHECK(!readiness(id->send_cq_channel->fd, POLLIN | POLLOUT, 0));
	CHECK(!readiness(id->verbs->async_fd, POLLIN | POLLOUT, 0));

	CHECK(!ibv_req_notify_cq(id->send_cq, 0));
	post_nothing(&pair->a);
	CHECK(readiness(id->send_cq_channel->fd, POLLIN | POLLOUT, PATIENCE * 1000) == POLLIN);
	CHECK(!get_cq_event(id) && !readiness(id->send_cq_channel->fd, POLLIN, 0));

	CHECK(!rdma_disconnect(pair->b.id));
	CHECK(readiness(id->channel->fd, POLLIN | POLLOUT, PATIENCE * 1000) == POLLIN);
	CHECK(!get_cm_event(id) && !readiness(id->channel->fd, POLLIN, 0));
}

CASE(errno_tells_of_failures_and_outlasts_successes)
{
	struct pair *pair = connected();
	struct rdma_cm_id *id = pair->a.id;
	set_nonblocking(id->channel->fd);
	set_nonblocking(id->send_cq_channel->fd);
	FAILS(get_cm_event(id), EAGAIN);
	FAILS(get_cq_event(id), EAGAIN);
	FAILS(rdma_listen(id, 1), EINVAL);
	errno = EDOM;
	CHECK(!ibv_req_notify_cq(id->send_cq, 0));
	greet(pair);
	CHECK(readiness(id->send_cq_channel->fd, POLLIN, PATIENCE * 1000) && !get_cq_event(id));
	destroy_id_and_channel(new_listener());
	CHECK(errno == EDOM);
}

CASE(a_failed_accept_rejects_the_request)
{
	static struct end caller;
	struct rdma_cm_id *listener = new_listener();
	dial(&caller, rdma_get_src_port(listener));
	struct rdma_cm_id *id = expect(listener, RDMA_CM_EVENT_CONNECT_REQUEST);
	FAILS(rdma_accept(id, &(struct rdma_conn_param){ DEPTHS, .qp_num = 0x123456 }), EINVAL);
	expect(caller.id, RDMA_CM_EVENT_REJECTED);
}

/* siw leaves the flushed receive in the queue, and uwarp drops it. */
CASE(destroying_a_connected_queue_pair_raises_no_event_without_a_completion)
{
	struct pair *pair = connected();
	struct rdma_cm_id *id = pair->a.id;
	greet(pair);
	post_receive(&pair->a);
	CHECK(!ibv_req_notify_cq(id->recv_cq, 0) && !ibv_destroy_qp(id->qp));
	CHECK(!readiness(id->recv_cq_channel->fd, POLLIN, 50) || ibv_poll_cq(id->recv_cq, 1, &(struct ibv_wc){ 0 }) == 1);
}
