/* Correct programs, and what each must see under the faults that its test sets. */
#include "debugging.h"

/* fail=reg_mr@3,fail=listen@2:EPERM,fail=post_recv@2,fail=dereg_mr@1 */
CASE(calls_fail)
{
	struct pair *pair = connected();
	CHECK(!rdma_reg_msgs(pair->a.id, pair, 1) && errno == ENOMEM);
	CHECK(rdma_reg_msgs(pair->a.id, pair, 1));
	SAYS("access=LOCAL_WRITE) failed with ENOMEM: injected by fail=ibv_reg_mr@3:ENOMEM");

	struct rdma_cm_id *id = new_id();
	CHECK(!bind_to(id, 0));
	FAILS(rdma_listen(id, 1), EPERM);
	CHECK(!rdma_listen(id, 1));

	greet(pair);
	struct ibv_recv_wr receive = {}, *bad = NULL;
	CHECK(ibv_post_recv(pair->b.id->qp, &receive, &bad) == ENOMEM && bad == &receive);
	greet(pair);

	/* Closing a device destroys what is left on it, whatever is to fail. */
	struct ibv_context *context = ibv_open_device(*ibv_get_device_list(NULL));
	CHECK(ibv_reg_mr(ibv_alloc_pd(context), pair, 1, 0) && !ibv_close_device(context));
}

/* error=rem_op_err@3 */
CASE(a_request_fails)
{
	struct pair *pair = connected();
	for (int count = 0; count < 4; count++)
		post_receive(&pair->b);
	for (int count = 0; count < 4; count++)
		post_send(&pair->a);
	struct ibv_cq *sends = pair->a.id->send_cq, *receives = pair->b.id->recv_cq;
	complete(sends), complete(sends), complete(receives), complete(receives);
	CHECK(next_status(sends) == IBV_WC_REM_OP_ERR && next_status(sends) == IBV_WC_WR_FLUSH_ERR);
	CHECK(next_status(receives) == IBV_WC_WR_FLUSH_ERR);
	expect(pair->a.id, RDMA_CM_EVENT_DISCONNECTED);
	SAYS("SEND failed with IBV_WC_REM_OP_ERR: injected by error=IBV_WC_REM_OP_ERR@3");
	converse(NULL);
}

/* reset-after=5. The Writes are one list, so that a single frame acknowledges them all. */
CASE(each_connection_is_reset)
{
	for (int round = 0; round < 2; round++) {
		struct pair *pair = connected();
		struct ibv_send_wr list[8], *bad;
		for (int at = 0; at < 8; at++)
			list[at] = (struct ibv_send_wr){ at, at < 7 ? &list[at + 1] : NULL, .opcode = IBV_WR_RDMA_WRITE };
		CHECK(!ibv_post_send(pair->a.id->qp, list, &bad));
		for (int at = 0; at < 8; at++)
			CHECK(next_status(pair->a.id->send_cq) == (at < 5 ? IBV_WC_SUCCESS : IBV_WC_WR_FLUSH_ERR));
		expect(pair->a.id, RDMA_CM_EVENT_DISCONNECTED);
		expect(pair->b.id, RDMA_CM_EVENT_DISCONNECTED);
	}
	SAYS("reset by an injected fault");
}

/* delay=50ms. A busy machine can only add to the time. */
CASE(a_round_trip_is_delayed_twice)
{
	struct pair *pair = connected();
	struct ibv_mr *source = rdma_reg_read(pair->b.id, pair->b.buffer, 64);
	struct timespec start, end;
	greet(pair);
	usleep(200000);
	clock_gettime(CLOCK_MONOTONIC, &start);
	post_read(&pair->a, pair->a.mr, source, 64, 0);
	complete(pair->a.id->send_cq);
	clock_gettime(CLOCK_MONOTONIC, &end);
	CHECK((end.tv_sec - start.tv_sec) * 1000 + (end.tv_nsec - start.tv_nsec) / 1e6 > 75);
}

/* Any loss. It sends itself numbered datagrams, and prints the numbers of those that arrive. The
 * last is sent until it does. */
CASE(datagrams_are_lost)
{
	enum { LAST = DATAGRAMS - 1 };
	struct ibv_send_wr send = { .opcode = IBV_WR_SEND_WITH_IMM };
	struct ibv_qp *qp = datagram_loop(&send);
	for (struct ibv_wc done = {}; done.imm_data != LAST; usleep(1000)) {
		CHECK(!ibv_post_send(qp, &send, NULL));
		send.imm_data += send.imm_data < LAST;
		while (done.imm_data != LAST && ibv_poll_cq(qp->recv_cq, 1, &done) == 1) {
			if (done.status) {
				dprintf(1, "status %d", done.status);
				return;
			}
			dprintf(1, "%d ", done.imm_data);
		}
	}
}
