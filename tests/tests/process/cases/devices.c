/* For `uwarp run --beside`, on a host with one RoCE device. */
#include "case.h"

static int gid_index(struct ibv_context *context, union ibv_gid *gid)
{
	for (int index = 0;; index++) {
		CHECK(!ibv_query_gid(context, 1, index, gid));
		if (gid->raw[11] == 0xff && !memcmp(gid->raw + 12, &host, sizeof host))
			return index;
	}
}

static void connect_by_gid(struct ibv_qp *qp, uint32_t peer)
{
	struct ibv_qp_attr to = { .qp_state = IBV_QPS_INIT, .port_num = 1, .path_mtu = IBV_MTU_1024,
		.dest_qp_num = peer, .timeout = 18, .retry_cnt = 7, .rnr_retry = 7,
		.ah_attr = { .is_global = 1, .port_num = 1, .grh.hop_limit = 1 } };
	to.ah_attr.grh.sgid_index = gid_index(qp->context, &to.ah_attr.grh.dgid);
	CHECK(!ibv_modify_qp(qp, &to, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	to.qp_state = IBV_QPS_RTR;
	CHECK(!ibv_modify_qp(qp, &to, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
		IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	to.qp_state = IBV_QPS_RTS;
	CHECK(!ibv_modify_qp(qp, &to, IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
		IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
}

static void send_to_self(struct ibv_device *device)
{
	char text[2][8] = { "hello" };
	struct ibv_context *context = ibv_open_device(device);
	CHECK(context);
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_comp_channel *channel = ibv_create_comp_channel(context);
	struct ibv_cq *cq = ibv_create_cq(context, 4, NULL, channel, 0);
	struct ibv_mr *mr = ibv_reg_mr(pd, text, sizeof text, IBV_ACCESS_LOCAL_WRITE);
	struct ibv_qp_init_attr wanted = { NULL, cq, cq, NULL, { 2, 2, 1, 1 }, IBV_QPT_RC, 1 };
	struct ibv_qp *a = ibv_create_qp(pd, &wanted), *b = ibv_create_qp(pd, &wanted);
	CHECK(channel && mr && a && b && !ibv_req_notify_cq(cq, 0));
	connect_by_gid(a, b->qp_num);
	connect_by_gid(b, a->qp_num);

	struct ibv_sge from = { (uintptr_t)text[0], 8, mr->lkey }, into = { (uintptr_t)text[1], 8, mr->lkey };
	struct ibv_send_wr *bad_send, send = { .sg_list = &from, .num_sge = 1, .opcode = IBV_WR_SEND };
	struct ibv_recv_wr *bad_receive, receive = { .sg_list = &into, .num_sge = 1 };
	CHECK(!ibv_post_recv(b, &receive, &bad_receive) && !ibv_post_send(a, &send, &bad_send));
	CHECK(readiness(channel->fd, POLLIN, PATIENCE * 1000) && !ibv_get_cq_event(channel, &cq, &(void *){ 0 }));
	complete(cq);
	complete(cq);
	CHECK(!strcmp(text[1], "hello"));
}

CASE(the_verbs_work_on_each_and_the_connection_manager_serves_uwarp)
{
	int count;
	struct ibv_device **devices = ibv_get_device_list(&count);
	CHECK(count == 2 && strcmp(devices[0]->name, devices[1]->name));
	send_to_self(devices[0]);
	send_to_self(devices[1]);
	struct pair *pair = connected();
	CHECK(!strcmp(pair->a.id->verbs->device->name, "uwarp0"));
	greet(pair);
}
