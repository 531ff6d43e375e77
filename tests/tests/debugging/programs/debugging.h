/* What these cases add to those of the process tests. */
#include "../../process/cases/case.h"

/* Names a phrase that uwarp must write to standard error. */
#define SAYS(format, ...) dprintf(1, format "\n", ##__VA_ARGS__)

enum ibv_wc_status next_status(struct ibv_cq *cq)
{
	struct ibv_wc done;
	int count;
	EVENTUALLY((count = ibv_poll_cq(cq, 1, &done)));
	CHECK(count == 1);
	return done.status;
}

void await_failure(struct ibv_qp *qp)
{
	struct ibv_qp_attr attributes;
	struct ibv_qp_init_attr init;
	EVENTUALLY(!ibv_query_qp(qp, &attributes, IBV_QP_STATE, &init) &&
		   attributes.qp_state == IBV_QPS_ERR);
}

/* Reads `length` bytes of the peer's into a region of this end's. */
void post_read(struct end *end, struct ibv_mr *sink, struct ibv_mr *source, size_t length, int skew)
{
	CHECK(!rdma_post_read(end->id, NULL, sink->addr, length, sink, 0, (uintptr_t)source->addr,
			      source->rkey + skew));
}

#define DATAGRAMS 24

/* Makes a datagram queue pair with so many receives for empty messages, and addresses `send` to it. */
struct ibv_qp *datagram_loop(struct ibv_send_wr *send)
{
	static char header[40];
	struct ibv_pd *pd = ibv_alloc_pd(ibv_open_device(*ibv_get_device_list(NULL)));
	struct ibv_cq *cq = ibv_create_cq(pd->context, 2 * DATAGRAMS, NULL, NULL, 0);
	struct ibv_qp_init_attr wanted = { NULL, cq, cq, .cap = { 1024, DATAGRAMS, 1, 1 }, IBV_QPT_UD };
	struct ibv_qp *qp = ibv_create_qp(pd, &wanted);
	struct ibv_mr *mr = ibv_reg_mr(pd, header, sizeof header, IBV_ACCESS_LOCAL_WRITE);
	struct ibv_sge room = { (uintptr_t)header, sizeof header, mr->lkey };
	for (int state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++)
		CHECK(!ibv_modify_qp(qp, &(struct ibv_qp_attr){ state }, IBV_QP_STATE));
	for (int count = 0; count < DATAGRAMS; count++)
		CHECK(!ibv_post_recv(qp, &(struct ibv_recv_wr){ .sg_list = &room, 1 }, NULL));
	struct ibv_ah_attr here = { .is_global = 1, .port_num = 1 };
	CHECK(!ibv_query_gid(pd->context, 1, 0, &here.grh.dgid));
	send->wr.ud.ah = ibv_create_ah(pd, &here);
	send->wr.ud.remote_qpn = qp->qp_num;
	return qp;
}

/* Stays as it is for the test to look at. */
void hang(void)
{
	SAYS("hanging");
	for (;;)
		pause();
}
