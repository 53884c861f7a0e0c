/* One connection's load or trouble must not fail the others. */
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/failure.h"

/* Connections that share their completion queues, each with room for one request. */
static struct queue *connect_many(int count)
{
	struct queue *queues = lasting(count * sizeof *queues);
	struct queue first = prepare_queue((struct queue_options){ .depth = count, .ack_timeout = 14 });
	first.options.depth = 1;
	for (struct queue *queue = queues; queue < queues + count; queue++) {
		*queue = first;
		add_queue_pair(queue);
		connect_queue(queue, IBV_QPS_RTS);
	}
	return queues;
}

static void post_on_all(struct queue *queues, int count, struct region *region, struct request request, enum ibv_wc_status status)
{
	for (int index = 0; index < count; index++)
		CHECK_EQ(post_request(&queues[index], region, &request), 0);
	for (int index = 0; index < count; index++)
		expect_completion(queues->send_cq, request.id, status);
}

CASE(thousands_of_reads_in_both_directions_wait_their_turn)
{
	enum { COUNT = 3000, LENGTH = 256 << 10 };
	struct region region = heap_region(2 * LENGTH, FULL_ACCESS);
	struct queue *queues = connect_many(COUNT);
	struct request read = transfer(IBV_WR_RDMA_READ, 0, LENGTH, LENGTH);
	post_on_all(queues, COUNT, &region, read, IBV_WC_SUCCESS);
	read.from = settings.role;
	model_request(queues, &region, &read);
	meet();
	check_region(&region);
}

CASE(thousands_of_connections_to_a_killed_peer_all_fail)
{
	enum { COUNT = 3000, LENGTH = 64 << 10 };
	struct region region = heap_region(LENGTH, FULL_ACCESS);
	struct queue *queues = connect_many(COUNT);
	if (IS_SERVER)
		die();
	await_peer_exit();
	post_on_all(queues, COUNT, &region, transfer(IBV_WR_RDMA_WRITE, 0, 0, LENGTH), IBV_WC_RETRY_EXC_ERR);
	_exit(0);
}

CASE(an_acknowledgement_passes_another_connections_stream)
{
	enum { ROUNDS = 50, LENGTH = 8 << 20 };
	struct region region = heap_region(LENGTH + 64, FULL_ACCESS);
	struct queue stream = CONNECTED();
	struct request bulk = transfer(IBV_WR_RDMA_WRITE, 0, 0, LENGTH), message = transfer(IBV_WR_SEND, LENGTH, LENGTH, 64);
	for (int round = 0; round < ROUNDS; round++) {
		struct queue queue = CONNECTED();
		if (IS_SERVER)
			CHECK(!post_receive(&queue, &region, &message) && !post_request(&stream, &region, &bulk));
		meet();
		if (IS_CLIENT)
			CHECK_EQ(post_request(&queue, &region, &message), 0);
		expect_completion(IS_CLIENT ? queue.send_cq : queue.receive_cq, 0, IBV_WC_SUCCESS);
		destroy_queue(&queue);
		if (IS_SERVER)
			expect_completion(stream.send_cq, 0, IBV_WC_SUCCESS);
	}
	meet();
}

CASE(a_moment_without_descriptors_does_no_lasting_harm)
{
	enum { LIMIT = 128 };
	struct region region = heap_region(100, FULL_ACCESS);
	struct queue queue = create_queue((struct queue_options){ 0 });
	struct endpoint peer = endpoint_of(&queue);
	swap(&peer, sizeof peer);
	int hoard[LIMIT], count = 0;
	if (IS_SERVER) {
		limit_descriptors(LIMIT);
		while ((hoard[count] = open("/dev/null", O_RDONLY)) >= 0)
			count++;
	}
	meet();
	if (IS_CLIENT)
		bring_up(&queue, peer, IBV_QPS_RTS);
	meet();
	usleep(20000);
	while (count)
		close(hoard[--count]);
	if (IS_SERVER)
		bring_up(&queue, peer, IBV_QPS_RTS);
	meet();
	run(&queue, &region, transfer(IBV_WR_RDMA_WRITE, 0, 0, 100));
}

static void *deregister(void *region)
{
	CHECK_EQ(ibv_dereg_mr(region), 0);
	return NULL;
}

/* Forks a child that stops this process, meets the other side twice in its place, and continues it. */
static pid_t stop_soon(void)
{
	pid_t parent = getpid(), child = fork();
	if (child)
		return child;
	usleep(10000);
	CHECK(!kill(parent, SIGSTOP));
	meet();
	meet();
	_exit(kill(parent, SIGCONT));
}

/* On one host, the signal often finds the client in the middle of a copy of its own. */
CASE(a_stopped_writer_holds_up_only_its_own_region)
{
	enum { ROUNDS = 8, LENGTH = 2 << 20 };
	for (int round = 0; round < ROUNDS; round++) {
		struct region region = heap_region(LENGTH, FULL_ACCESS);
		struct queue queue = CONNECTED(.ack_timeout = 18);
		if (IS_CLIENT) {
			struct request write = transfer(IBV_WR_RDMA_WRITE, 0, 0, LENGTH);
			struct ibv_wc completion = { 0 };
			pid_t stopper = stop_soon();
			for (; completion.status == IBV_WC_SUCCESS; usleep(100)) {
				CHECK_EQ(post_request(&queue, &region, &write), 0);
				while (!ibv_poll_cq(queue.send_cq, 1, &completion))
					;
			}
			CHECK_EQ(completion.status, IBV_WC_REM_ACCESS_ERR);
			CHECK_EQ(waitpid(stopper, NULL, 0), stopper);
		} else {
			pthread_t thread;
			meet();
			CHECK(!pthread_create(&thread, NULL, deregister, region.mr));
			usleep(10000);
			expect_no_completion(queue.send_cq);
			CHECK_EQ(ibv_dealloc_pd(ibv_alloc_pd(device.context)), 0);
			meet();
			CHECK(!pthread_join(thread, NULL));
		}
		meet();
	}
}

CASE(queue_pairs_beyond_the_address_space_are_refused)
{
	struct queue queue = prepare_queue((struct queue_options){ 0 });
	struct ibv_qp_init_attr setup = {
		.qp_type = IBV_QPT_RC,
		.send_cq = queue.send_cq,
		.recv_cq = queue.receive_cq,
		.cap = { device.limits.max_qp_wr, 1, device.limits.max_sge, 1 },
	};
	CHECK(!setrlimit(RLIMIT_AS, &(struct rlimit){ 1 << 30, 1 << 30 }));
	while (ibv_create_qp(device.pd, &setup))
		;
	CHECK_EQ(errno, ENOMEM);
}

/* On one host the client copies by itself, and is often halfway when the server's queue pair fails. */
CASE(nothing_lands_after_an_error_completion)
{
	enum { ROUNDS = 12, LENGTH = 4 << 20 };
	struct region region = heap_region(LENGTH, FULL_ACCESS);
	volatile uint8_t *bytes = region.bytes;
	for (int round = 0; round < ROUNDS; round++) {
		memset(region.bytes, IS_CLIENT, LENGTH);
		struct queue queue = CONNECTED(.ack_timeout = 14, .fewer_retries = 5);
		/* A sleeping responder is what makes a direct copy worth while. */
		usleep(8000);
		if (IS_CLIENT) {
			struct request write = transfer(IBV_WR_RDMA_WRITE, 0, 0, LENGTH);
			CHECK_EQ(post_request(&queue, &region, &write), 0);
			while (!ibv_poll_cq(queue.send_cq, 1, &(struct ibv_wc){ 0 }))
				sched_yield();
		} else {
			struct request send = transfer(IBV_WR_SEND, 0, 0, 8);
			send.lkey_error = WRONG_INDEX;
			while (!bytes[0])
				sched_yield();
			CHECK_EQ(post_request(&queue, &region, &send), 0);
			expect_completion(queue.send_cq, 0, IBV_WC_LOC_PROT_ERR);
			bytes[LENGTH - 1] = 0;
		}
		meet();
		CHECK(IS_CLIENT || !bytes[LENGTH - 1]);
		destroy_queue(&queue);
	}
}
