/*
 * stream                              serves until it is ended
 * stream ADDRESS write|read SECONDS   keeps one queue pair full, and sleeps meanwhile
 */
#include <err.h>
#include <rdma/rdma_verbs.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../scale/measure.h"

/* Enough for 1 Gbit/s over 80 ms. */
enum { LENGTH = 128 << 10, OUTSTANDING = 256, READ_DEPTH = 128, ACK_TIMEOUT = 14, RETRIES = 7 };

#define NEED(it) do { if (!(it)) err(1, "%s", #it); } while (0)

struct target {
	uint64_t address;
	uint32_t key;
};

static char buffer[LENGTH];

static struct rdma_cm_id *endpoint(const char *address)
{
	struct rdma_addrinfo hints = { .ai_flags = address ? 0 : RAI_PASSIVE, .ai_port_space = RDMA_PS_TCP }, *found;
	struct ibv_qp_init_attr queues = { .cap = { OUTSTANDING, 1, 1, 1 }, .qp_type = IBV_QPT_RC, .sq_sig_all = 1 };
	struct rdma_cm_id *id;

	NEED(!rdma_getaddrinfo(address ?: "0.0.0.0", "7471", &hints, &found));
	NEED(!rdma_create_ep(&id, found, NULL, &queues));
	return id;
}

static struct ibv_mr *region_of(struct rdma_cm_id *id)
{
	struct ibv_mr *region;

	NEED(region = ibv_reg_mr(id->pd, buffer, LENGTH, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ));
	return region;
}

static void serve(void)
{
	struct rdma_cm_id *listener = endpoint(NULL), *id;

	NEED(!rdma_listen(listener, 16));
	puts("ready");
	fflush(stdout);
	for (;;) {
		NEED(!rdma_get_request(listener, &id));
		struct target target = { (uintptr_t)buffer, region_of(id)->rkey };
		struct rdma_conn_param terms = { &target, sizeof(target), .responder_resources = READ_DEPTH };
		NEED(!rdma_accept(id, &terms));
	}
}

static void stream(const char *address, int reads, double seconds)
{
	struct rdma_cm_id *id = endpoint(address);
	struct ibv_mr *region = region_of(id);
	struct rdma_conn_param terms = { .initiator_depth = READ_DEPTH, .retry_count = RETRIES };
	uint8_t timeout = ACK_TIMEOUT;
	struct target target;
	long finished = 0;

	NEED(!rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, sizeof(timeout)));
	NEED(!rdma_connect(id, &terms));
	memcpy(&target, id->event->param.conn.private_data, sizeof(target));
	double start = now();
	for (long posted = 0; now() < start + seconds; finished++) {
		struct ibv_wc completion;

		for (; posted < finished + OUTSTANDING; posted++)
			NEED(!(reads ? rdma_post_read : rdma_post_write)(id, NULL, buffer, LENGTH, region, 0, target.address, target.key));
		NEED(rdma_get_send_comp(id, &completion) == 1);
		if (completion.status != IBV_WC_SUCCESS)
			errx(1, "%s", ibv_wc_status_str(completion.status));
	}
	report("megabits", finished * LENGTH * 8e-6 / (now() - start));
}

int main(int count, char **words)
{
	if (count == 1)
		serve();
	else if (count == 4)
		stream(words[1], !strcmp(words[2], "read"), atof(words[3]));
	else
		errx(2, "usage: stream [ADDRESS write|read SECONDS]");
}
