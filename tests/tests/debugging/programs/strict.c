/* For each rule of strict mode, a program that breaks it and one that keeps it. All of them pass
 * without strict mode. */
#include "debugging.h"

#include <sys/resource.h>

#define IS_STRICT (getenv("UWARP_STRICT") != NULL)
#define STRICTLY_SAYS(...) (IS_STRICT ? (void)SAYS(__VA_ARGS__) : (void)0)

CASE(a_send_comes_before_its_receive)
{
	struct pair *pair = connected();
	post_send(&pair->a);
	if (IS_STRICT && !getenv("UWARP_AS")) {
		await_failure(pair->b.id->qp);
		await_failure(pair->a.id->qp);
		SAYS("strict: qp %#08x: a Send found no receive", pair->b.id->qp->qp_num);
	} else {
		complete(pair->a.id->send_cq);
		post_receive(&pair->b);
		complete(pair->b.id->recv_cq);
	}
	destroy(pair);
}

CASE(each_receive_comes_first)
{
	converse(NULL);
}

/* Accepts a plain socket that speaks MPA revision 1 without CRCs, which has no RTR. */
static int accept_without_rtr(struct end *end, struct rdma_cm_id *listener)
{
	char reply[20];
	int peer = socket(AF_INET, SOCK_STREAM, 0);
	struct sockaddr_in to = { AF_INET, rdma_get_src_port(listener), host };
	CHECK(!connect(peer, (struct sockaddr *)&to, sizeof to));
	CHECK(write(peer, "MPA ID Req Frame\0\1\0\0", 20) == 20);
	answer(end, listener);
	CHECK(recv(peer, reply, sizeof reply, MSG_WAITALL) == sizeof reply);
	return peer;
}

static void speak_without_rtr(int is_second)
{
	/* An FPDU with an empty Write. */
	static const char hello[20] = "\0\16\301\100\0\0\0\1";
	setenv("UWARP_CRC", "off", 1);
	struct rdma_cm_id *listener = new_listener();
	struct end end;
	int peer = accept_without_rtr(&end, listener);
	if (is_second)
		CHECK(write(peer, hello, sizeof hello) == sizeof hello);
	post_send(&end);
	int fails = IS_STRICT && !is_second;
	CHECK(next_status(end.id->send_cq) == (fails ? IBV_WC_WR_FLUSH_ERR : IBV_WC_SUCCESS));
	if (fails)
		SAYS("strict: qp %#08x: the passive side sent first", end.id->qp->qp_num);
	close(peer);
	rdma_destroy_qp(end.id);
	CHECK(!ibv_dereg_mr(end.mr) && !rdma_destroy_id(end.id));
	destroy_id_and_channel(listener);
}

CASE(the_passive_side_speaks_first)
{
	speak_without_rtr(0);
}

CASE(the_passive_side_speaks_second_or_has_an_rtr)
{
	speak_without_rtr(1);
	struct pair *pair = connected();
	post_receive(&pair->a);
	post_send(&pair->b);
	complete(pair->a.id->recv_cq);
	destroy(pair);
}

static void read_into(int rights)
{
	struct pair *pair = connected();
	struct ibv_mr *source = rdma_reg_read(pair->b.id, pair->b.buffer, 64);
	struct ibv_mr *sink = ibv_reg_mr(pair->a.id->pd, pair->a.buffer, 64, rights);
	post_read(&pair->a, sink, source, 64, 0);
	int fails = IS_STRICT && !getenv("UWARP_AS") && !(rights & IBV_ACCESS_REMOTE_WRITE);
	CHECK(next_status(pair->a.id->send_cq) == (fails ? IBV_WC_LOC_PROT_ERR : IBV_WC_SUCCESS));
	if (fails)
		SAYS("the local buffer of a Read has key %#x, which lacks REMOTE_WRITE", sink->lkey);
	CHECK(!ibv_dereg_mr(source) && !ibv_dereg_mr(sink));
	destroy(pair);
}

CASE(a_read_sink_is_only_locally_writable)
{
	read_into(IBV_ACCESS_LOCAL_WRITE);
}

CASE(a_read_sink_is_remotely_writable)
{
	read_into(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
}

/* Registers two pages, and then `more`, under a limit of four. */
static void register_pages(int more, int fails)
{
	long page = getpagesize();
	char *memory = aligned_alloc(page, 8 * page);
	CHECK(!setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 4 * page, 4 * page }));
	struct ibv_pd *pd = ibv_alloc_pd(ibv_open_device(*ibv_get_device_list(NULL)));
	struct ibv_mr *on_demand = ibv_reg_mr(pd, memory, 8 * page, IBV_ACCESS_ON_DEMAND);
	struct ibv_mr *straddling = ibv_reg_mr(pd, memory + page - 1, 2, 0);
	CHECK(on_demand && straddling);
	for (int round = 0; round < 3; round++) {
		struct ibv_mr *mr = ibv_reg_mr(pd, memory, more * page, 0);
		CHECK(fails ? !mr && errno == ENOMEM : mr && !ibv_dereg_mr(mr));
	}
	int grown = ibv_rereg_mr(straddling, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, memory, (2 + more) * page, 0);
	CHECK(!grown == !fails);
	if (fails)
		SAYS("strict: the regions would pin %ld bytes, and RLIMIT_MEMLOCK is %ld", 5 * page, 4 * page);
	CHECK(!ibv_dereg_mr(on_demand) && !ibv_dereg_mr(straddling) && !ibv_dealloc_pd(pd));
}

CASE(regions_pass_the_limit)
{
	register_pages(3, IS_STRICT);
}

CASE(regions_reach_the_limit)
{
	register_pages(2, 0);
}

CASE(a_privileged_process_passes_the_limit)
{
	register_pages(3, 0);
}

CASE(a_buffer_changes_before_its_completion_is_polled)
{
	struct pair *pair = connected();
	for (int round = 0; round < 2; round++) {
		post_receive(&pair->b);
		post_send(&pair->a);
		pair->a.buffer[63]++;
		complete(pair->a.id->send_cq);
	}
	STRICTLY_SAYS("[addr=%p length=64 lkey=%#x] was changed before the Send completed", pair->a.buffer,
		      pair->a.mr->lkey);
	destroy(pair);
}

/* The datagram has the wrong Q_Key, so that nothing arrives. */
CASE(an_unsignalled_datagram_changes_before_the_next_completion)
{
	static char byte;
	struct ibv_sge piece = { (uintptr_t)&byte, 1 };
	struct ibv_send_wr send = { 5, .sg_list = &piece, 1, IBV_WR_SEND, .wr.ud.remote_qkey = 1 };
	struct ibv_qp *qp = datagram_loop(&send);
	piece.lkey = ibv_reg_mr(qp->pd, &byte, 1, 0)->lkey;
	CHECK(!ibv_post_send(qp, &send, NULL));
	byte++, send.wr_id++, send.send_flags = IBV_SEND_SIGNALED;
	CHECK(!ibv_post_send(qp, &send, NULL));
	complete(qp->send_cq);
	STRICTLY_SAYS("the buffer of the Send wr_id=0x5 ");
	_exit(0);
}

CASE(buffers_change_after_a_completion_an_answer_or_an_inline_post)
{
	struct pair *pair = connected();
	greet(pair);
	greet(pair);
	post_receive(&pair->a);
	post_receive(&pair->b);
	post_send(&pair->a);
	complete(pair->b.id->recv_cq);
	post_send(&pair->b);
	complete(pair->a.id->recv_cq);
	pair->a.buffer[0]++;
	complete(pair->a.id->send_cq);

	post_receive(&pair->b);
	CHECK(!rdma_post_send(pair->a.id, NULL, pair->a.buffer, 64, NULL, IBV_SEND_INLINE));
	pair->a.buffer[0]++;
	complete(pair->a.id->send_cq);
	complete(pair->b.id->recv_cq);
	destroy(pair);
}

CASE(objects_are_alive_at_exit)
{
	connected();
	STRICTLY_SAYS("strict: still alive at exit: 3 cm ids, 2 queue pairs, 2 memory regions, "
		      "4 completion queues, 1 protection domain");
}

CASE(objects_are_alive_when_their_device_is_closed)
{
	struct ibv_context *context = ibv_open_device(*ibv_get_device_list(NULL));
	CHECK(ibv_create_cq(context, 1, NULL, NULL, 0) && !ibv_close_device(context));
	STRICTLY_SAYS("strict: still alive at ibv_close_device: 1 completion queue");
}

static struct pair *lasting;

static void destroy_lasting(void)
{
	destroy(lasting);
}

CASE(a_child_exits_and_a_handler_destroys_the_objects)
{
	lasting = connected();
	pid_t child = start_child();
	if (!child)
		exit(0);
	CHECK(status_of(child) == 0 && !atexit(destroy_lasting));
}
