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

/* Stays as it is for the test to look at. */
void hang(void)
{
	SAYS("hanging");
	for (;;)
		pause();
}
