/* Programs that hang, for `uwarp status` to diagnose. */
#include "debugging.h"

CASE(no_receive_is_posted)
{
	converse(NULL);
	struct pair *pair = connected();
	greet(pair);
	post_receive(&pair->a);
	post_nothing(&pair->b);
	CHECK(!ibv_req_notify_cq(pair->b.id->recv_cq, 0));
	post_send(&pair->a);
	hang();
}

CASE(objects_leak)
{
	struct pair *pair = connected();
	struct ibv_pd *pd = ibv_alloc_pd(pair->a.id->verbs);
	for (int count = 0; count < 5; count++)
		CHECK(ibv_create_cq(pd->context, 77, NULL, NULL, 0) && ibv_reg_mr(pd, malloc(1000), 1000, 0));
	CHECK(ibv_alloc_mw(pd, IBV_MW_TYPE_2));
	struct ibv_srq *srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { 4, 1 } });
	CHECK(srq && !ibv_post_srq_recv(srq, &(struct ibv_recv_wr){}, NULL));
	hang();
}

CASE(a_queue_pair_has_failed)
{
	struct pair *pair = connected();
	post_receive(&pair->a);
	post_receive(&pair->a);
	post_read(&pair->a, pair->a.mr, pair->b.mr, 8, 0);
	await_failure(pair->a.id->qp);
	hang();
}

CASE(the_named_peer_never_comes)
{
	struct pair *pair = connected();
	struct ibv_cq *cq = pair->a.id->send_cq;
	struct ibv_qp_init_attr wanted = { NULL, cq, cq, .cap = { 1, 1, 1, 1 }, IBV_QPT_RC };
	struct ibv_qp *qp = ibv_create_qp(pair->a.id->pd, &wanted);
	struct ibv_qp_attr to = { IBV_QPS_RTR, .dest_qp_num = 0xabcdef, .ah_attr = { .is_global = 1, .port_num = 1 } };
	CHECK(qp && !ibv_query_gid(qp->context, 1, 0, &to.ah_attr.grh.dgid));
	CHECK(!ibv_modify_qp(qp, &to, IBV_QP_STATE | IBV_QP_AV | IBV_QP_DEST_QPN));
	CHECK(ibv_create_ah(qp->pd, &to.ah_attr));
	hang();
}
