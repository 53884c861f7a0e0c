/* The C side of the latency benchmark. It does what main.rs does with a QueuePair. */
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { LENGTH = 8, DEPTH = 16, SEND = 0, RECEIVE = 1 };

static struct rdma_cm_id *id;
static struct ibv_mr *region;
static char slots[2 * DEPTH][64];

static void check(int failed, const char *what)
{
	if (failed) {
		perror(what);
		exit(1);
	}
}

static void post_receive(void)
{
	static unsigned next;
	check(rdma_post_recv(id, (void *)RECEIVE, slots[next++ % DEPTH], LENGTH, region), "receive");
}

static void ping(void)
{
	static unsigned next;
	char *slot = slots[DEPTH + next++ % DEPTH];
	check(rdma_post_send(id, (void *)SEND, slot, LENGTH, region, IBV_SEND_SIGNALED), "send");
}

static void await(void)
{
	struct ibv_wc done[DEPTH];
	for (int received = 0; !received;) {
		int count = ibv_poll_cq(id->qp->recv_cq, DEPTH, done);
		check(count < 0, "poll");
		for (int i = 0; i < count; i++) {
			check(done[i].status, "complete");
			received |= done[i].wr_id == RECEIVE;
		}
	}
	post_receive();
}

static void make_queues(void)
{
	struct ibv_cq *cq = ibv_create_cq(id->verbs, 2 * DEPTH, NULL, NULL, 0);
	struct ibv_qp_init_attr queues = {
		.send_cq = cq, .recv_cq = cq, .cap = { DEPTH, DEPTH, 1, 1 }, .qp_type = IBV_QPT_RC,
	};
	check(!cq || rdma_create_qp(id, NULL, &queues), "make the queues");
	check(!(region = rdma_reg_msgs(id, slots, sizeof slots)), "register");
	for (int i = 0; i < DEPTH; i++)
		post_receive();
}

static long nanoseconds(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000L + now.tv_nsec;
}

/* Arguments: the batches in a round, the round trips in each, and the port, or 0 to serve. */
int main(int count, char **arguments)
{
	check(count != 4, "usage");
	int batches = atoi(arguments[1]), trips = atoi(arguments[2]), serves = !atoi(arguments[3]);
	struct rdma_addrinfo hints = { .ai_flags = serves ? RAI_PASSIVE : 0, .ai_port_space = RDMA_PS_TCP };
	struct rdma_addrinfo *address;
	check(rdma_getaddrinfo("127.0.0.1", arguments[3], &hints, &address), "resolve");
	check(rdma_create_ep(&id, address, NULL, NULL), "make the endpoint");
	if (serves) {
		check(rdma_listen(id, 1), "listen");
		printf("%d\n", ntohs(rdma_get_src_port(id)));
		fflush(stdout);
		check(rdma_get_request(id, &id), "get a request");
	}
	make_queues();
	check(serves ? rdma_accept(id, NULL) : rdma_connect(id, NULL), "connect");
	/* Each byte of input starts a round. Waiting for it also keeps the last message from being cut off. */
	while (getchar() != EOF) {
		for (int batch = 0; batch < batches; batch++) {
			long start = nanoseconds();
			for (int trip = 0; trip < trips; trip++)
				serves ? (await(), ping()) : (ping(), await());
			if (!serves)
				printf("%ld ", nanoseconds() - start);
		}
		putchar('\n');
		fflush(stdout);
	}
	return 0;
}
