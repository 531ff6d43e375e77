/*
 * Usage: late_echo server|client ADDRESS
 *
 * Echoes two words, each on a connection of its own, without linking to rdma-core. Like NCCL, it
 * opens the libraries privately; the client also closes them after each word.
 */

#include <dlfcn.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) \
	((condition) ? (void)0 : (fprintf(stderr, "line %d: %m\n", __LINE__), exit(1)))
#define VERBS(name) ((typeof(&name))symbol(verbs, #name))
#define CM(name) ((typeof(&name))symbol(cm, #name))

static void *verbs, *cm;
static struct { char out[16], in[16]; } words;

static void *symbol(void *library, const char *name)
{
	void *address = dlsym(library, name);
	CHECK(address);
	return address;
}

static void load(void)
{
	CHECK(!dlopen("libibverbs.so.1", RTLD_NOW | RTLD_NOLOAD) || verbs);
	CHECK(verbs = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_LOCAL));
	struct ibv_device **devices = VERBS(ibv_get_device_list)(NULL);
	CHECK(devices && devices[0]);
	printf("%s: ", devices[0]->name);
	VERBS(ibv_free_device_list)(devices);
	CHECK(cm = dlopen("librdmacm.so.1", RTLD_NOW | RTLD_LOCAL));
}

static struct rdma_cm_id *endpoint(const char *address, int flags)
{
	struct rdma_addrinfo hints = { .ai_flags = flags, .ai_port_space = RDMA_PS_TCP }, *found;
	struct ibv_qp_init_attr queues = { .cap = { 1, 1, 1, 1 }, .sq_sig_all = 1 };
	struct rdma_cm_id *id;
	CHECK(!CM(rdma_getaddrinfo)(address, "7471", &hints, &found));
	CHECK(!CM(rdma_create_ep)(&id, found, NULL, &queues));
	CM(rdma_freeaddrinfo)(found);
	return id;
}

static void complete(struct ibv_cq *cq)
{
	struct ibv_wc completion;
	int count;
	while (!(count = ibv_poll_cq(cq, 1, &completion)))
		;
	CHECK(count == 1 && completion.status == IBV_WC_SUCCESS);
}

static void echo(struct rdma_cm_id *id, bool is_server)
{
	struct ibv_mr *mr = VERBS(ibv_reg_mr)(id->pd, &words, sizeof words, IBV_ACCESS_LOCAL_WRITE);
	CHECK(mr);
	struct ibv_sge in = { (uintptr_t)words.in, sizeof words.in, mr->lkey };
	struct ibv_sge out = { (uintptr_t)words.out, sizeof words.out, mr->lkey };
	struct ibv_recv_wr receive = { .sg_list = &in, .num_sge = 1 }, *bad_receive;
	struct ibv_send_wr send = {
		.opcode = IBV_WR_SEND, .sg_list = is_server ? &in : &out, .num_sge = 1
	}, *bad_send;

	CHECK(!ibv_post_recv(id->qp, &receive, &bad_receive));
	CHECK(!(is_server ? CM(rdma_accept) : CM(rdma_connect))(id, NULL));
	if (is_server)
		complete(id->recv_cq);
	CHECK(!ibv_post_send(id->qp, &send, &bad_send));
	complete(id->send_cq);
	if (!is_server)
		complete(id->recv_cq);
	CHECK(!CM(rdma_disconnect)(id));
	CHECK(!VERBS(ibv_dereg_mr)(mr));
	CM(rdma_destroy_ep)(id);
}

static void server(const char *address)
{
	load();
	struct rdma_cm_id *listener = endpoint(address, RAI_PASSIVE), *id;
	CHECK(!CM(rdma_listen)(listener, 0));
	for (int served = 0; served < 2; served++) {
		CHECK(!CM(rdma_get_request)(listener, &id));
		echo(id, true);
	}
}

static void client(const char *address, const char *word)
{
	load();
	strcpy(words.out, word);
	echo(endpoint(address, 0), false);
	puts(words.in);
	CHECK(!dlclose(cm) && !dlclose(verbs));
}

int main(int argc, char **argv)
{
	CHECK(argc == 3);
	if (!strcmp(argv[1], "server")) {
		server(argv[2]);
	} else {
		client(argv[2], "first");
		client(argv[2], "second");
	}
}
