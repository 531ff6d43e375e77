/* Calls and mistakes, with what the log must say of them. */
#include "debugging.h"

CASE(refusals)
{
	struct pair *pair = connected();
	CHECK(ibv_dealloc_pd(pair->a.id->pd) == EBUSY);
	SAYS(") failed with EBUSY: it is still in use: first destroy its queues");
	SAYS("info: ibv_dealloc_pd(pd ");

	struct ibv_recv_wr list[9] = {}, *bad;
	for (int at = 0; at < 9; at++)
		list[at] = (struct ibv_recv_wr){ at, at < 8 ? &list[at + 1] : NULL };
	CHECK(ibv_post_recv(pair->a.id->qp, list, &bad) == ENOMEM && bad == &list[8]);
	SAYS("ibv_post_recv(qp %#08x, {wr_id=0x8}) failed with ENOMEM: the receive queue is full: post fewer",
	     pair->a.id->qp->qp_num);
	FAILS(bind_to(new_id(), rdma_get_src_port(pair->listener)), EADDRINUSE);
	SAYS(", addr=127.0.0.1:%d) failed with EADDRINUSE", ntohs(rdma_get_src_port(pair->listener)));
}

CASE(a_read_with_a_wrong_key)
{
	struct pair *pair = connected();
	struct ibv_mr *source = rdma_reg_read(pair->b.id, pair->b.buffer, 64);
	post_read(&pair->a, pair->a.mr, source, 8, 1);
	CHECK(next_status(pair->a.id->send_cq) == IBV_WC_REM_ACCESS_ERR);
	SAYS("the peer's Read of 8 bytes at %p is refused: no region or bound window has key %#x",
	     source->addr, source->rkey + 1);
	SAYS("RDMA_READ failed with IBV_WC_REM_ACCESS_ERR: the peer refused a Read of 8 bytes at %p with key %#x: the key",
	     source->addr, source->rkey + 1);
}

CASE(a_read_past_the_end)
{
	struct pair *pair = connected();
	struct ibv_mr *source = rdma_reg_read(pair->b.id, pair->b.buffer, 10);
	post_read(&pair->a, pair->a.mr, source, 11, 0);
	CHECK(next_status(pair->a.id->send_cq) == IBV_WC_REM_ACCESS_ERR);
	SAYS("Read of 11 bytes at %p is refused: key %#x covers only 10 bytes at %p", source->addr,
	     source->rkey, source->addr);
}

CASE(a_read_without_the_right)
{
	struct pair *pair = connected();
	post_read(&pair->a, pair->a.mr, pair->b.mr, 8, 0);
	CHECK(next_status(pair->a.id->send_cq) == IBV_WC_REM_ACCESS_ERR);
	SAYS("is refused: key %#x lacks REMOTE_READ", pair->b.mr->rkey);
}

CASE(a_send_from_another_domain)
{
	struct pair *pair = connected();
	pair->a.mr = ibv_reg_mr(ibv_alloc_pd(pair->a.id->verbs), pair->a.buffer, 64, 0);
	post_send(&pair->a);
	CHECK(next_status(pair->a.id->send_cq) == IBV_WC_LOC_PROT_ERR);
	SAYS("SEND failed with IBV_WC_LOC_PROT_ERR: a local buffer of 64 bytes at %p is refused: key %#x is in pd ",
	     pair->a.buffer, pair->a.mr->lkey);
}

CASE(a_receive_that_is_read_only)
{
	struct pair *pair = connected();
	pair->b.mr = ibv_reg_mr(pair->b.id->pd, pair->b.buffer, 64, 0);
	post_receive(&pair->b);
	post_send(&pair->a);
	CHECK(next_status(pair->b.id->recv_cq) == IBV_WC_LOC_PROT_ERR);
	SAYS("RECV failed with IBV_WC_LOC_PROT_ERR: a local buffer of 64 bytes at %p is refused: key %#x lacks LOCAL_WRITE",
	     pair->b.buffer, pair->b.mr->lkey);
}

CASE(a_receive_that_is_too_short)
{
	struct pair *pair = connected();
	CHECK(!rdma_post_recv(pair->b.id, NULL, pair->b.buffer, 10, pair->b.mr));
	post_send(&pair->a);
	CHECK(next_status(pair->b.id->recv_cq) == IBV_WC_LOC_LEN_ERR);
	SAYS("IBV_WC_LOC_LEN_ERR: a Send of at least 64 bytes came for a receive of 10");
}

CASE(a_conversation)
{
	struct pair *pair = connected();
	unsigned a = pair->a.id->qp->qp_num, b = pair->b.id->qp->qp_num;
	greet(pair);
	SAYS("addr=%p, length=64, access=LOCAL_WRITE | REMOTE_WRITE) = mr %#x", pair->a.buffer, pair->a.mr->lkey);
	SAYS("max_send_wr=8, max_recv_wr=8, max_send_sge=1, max_recv_sge=1, max_inline_data=0, sq_sig_all=1) = qp %#08x", a);
	SAYS("ibv_post_send(qp %#08x, {wr_id=0x0 SEND [addr=%p length=64 lkey=%#x]}) = 0", a,
	     pair->a.buffer, pair->a.mr->lkey);
	SAYS("qp %#08x wr_id=0x0 SEND succeeded", a);
	SAYS("qp %#08x wr_id=0x0 RECV succeeded, 64 bytes", b);
	SAYS("ibv_destroy_qp(qp %#08x) = 0", b);
	post_receive(&pair->a);
	SAYS("RECV failed with IBV_WC_WR_FLUSH_ERR: the program disconnected");

	struct end second;
	dial(&second, rdma_get_src_port(pair->listener));
	CHECK(!rdma_reject(expect(pair->listener, RDMA_CM_EVENT_CONNECT_REQUEST), "no\n\33[2J\"\377", 9));
	expect(second.id, RDMA_CM_EVENT_REJECTED);
	SAYS("%s", "status=-111, responder_resources=0, initiator_depth=1, private_data=\"no\\n\\x1b[2J\\\"\\xff\"");
	destroy(pair);
}

CASE(the_rarer_calls)
{
	struct pair *pair = connected();
	struct ibv_pd *pd = pair->a.id->pd;
	struct ibv_srq *srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { 4, 1 } });
	CHECK(!ibv_modify_srq(srq, &(struct ibv_srq_attr){ .srq_limit = 2 }, IBV_SRQ_LIMIT));
	CHECK(!ibv_post_srq_recv(srq, &(struct ibv_recv_wr){ 7 }, NULL) && !ibv_destroy_srq(srq));
	SAYS("max_wr=4, max_sge=1) = srq \n, srq_limit=2) = 0\n, {wr_id=0x7}) = 0\nibv_destroy_srq(srq ");

	struct ibv_mw *window = ibv_alloc_mw(pd, IBV_MW_TYPE_2);
	struct ibv_send_wr bind = { .opcode = IBV_WR_BIND_MW, .bind_mw = { window, window->rkey } };
	bind.bind_mw.bind_info = (struct ibv_mw_bind_info){ pair->a.mr, (uintptr_t)pair->a.buffer, 8 };
	CHECK(!ibv_post_send(pair->a.id->qp, &bind, NULL));
	CHECK(next_status(pair->a.id->send_cq) == IBV_WC_MW_BIND_ERR);
	SAYS("type=2) = mw %#x\nBIND_MW rkey=%#x mr=%#x", window->rkey, window->rkey, pair->a.mr->lkey);
	SAYS("IBV_WC_MW_BIND_ERR: a window of 8 bytes at %p is refused: key %#x lacks BIND", pair->a.buffer,
	     pair->a.mr->lkey);

	struct ibv_async_event event;
	CHECK(!ibv_get_async_event(pd->context, &event));
	SAYS("ibv_get_async_event() = IBV_EVENT_QP_FATAL for qp %#08x", event.element.qp->qp_num);
	CHECK(!ibv_rereg_mr(pair->a.mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, IBV_ACCESS_REMOTE_READ));
	SAYS("ibv_rereg_mr(mr %#x, flags=0x4, pd \naccess=REMOTE_READ) = 0", pair->a.mr->lkey);
	CHECK(!ibv_resize_cq(pair->a.id->send_cq, 99));
	SAYS(", cqe=99) = 0");

	struct rdma_cm_id *id = new_id();
	CHECK(!rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, "\20", 1));
	CHECK(!rdma_migrate_id(id, pair->listener->channel));
	SAYS("%s", "rdma_set_option(id 3, level=0, optname=0, optval=\"\\x10\") = 0");
	SAYS("rdma_migrate_id(id 3, fd %d) = 0", pair->listener->channel->fd);
}

/* It opens the device, then leaves its directory, its setting and its descriptors behind. */
CASE(a_daemon)
{
	ibv_close_device(ibv_open_device(*ibv_get_device_list(NULL)));
	pid_t child = start_child();
	if (child) {
		CHECK(status_of(child) == 0);
		SAYS("%d", child);
		return;
	}
	CHECK(setsid() > 0 && !chdir("/") && !unsetenv("UWARP_LOG_FILE") && !syscall(SYS_close_range, 2, ~0u, 0));
	/* Its own file takes every number that uwarp may have had. */
	int file = memfd_create("data", 0), last = file;
	for (int copy; last < 4200 && (copy = dup(file)) >= 0;)
		last = copy;
	for (int spare = 100; spare < 200; spare++)
		close(spare);
	greet(connected());
	CHECK(lseek(file, 0, SEEK_END) == 0);
}
