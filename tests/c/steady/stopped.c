/* A peer that is stopped, for far longer than the retries last. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "support/request.h"

/* 67 ms. */
enum { TIMEOUT = 14 };

static double now(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

static void stop_for_a_while(void)
{
	pid_t sleeper = getpid(), waker = fork();
	if (!waker) {
		usleep(1200000);
		_exit(kill(sleeper, SIGCONT));
	}
	meet();
	raise(SIGSTOP);
	CHECK_EQ(waitpid(waker, NULL, 0), waker);
}

static void await_stop(void)
{
	meet();
	usleep(100000);
}

CASE(linux_stopped_peer_costs_no_retry)
{
	/* The last is more than a ring or a socket holds. */
	enum { LONG = 3 << 20 };
	struct region region = heap_region(LONG + 300, FULL_ACCESS);
	int timeout = settings.ack_timeout > 16 ? settings.ack_timeout : TIMEOUT;
	struct queue queues[] = { CONNECTED(.ack_timeout = timeout, .fewer_retries = 4), CONNECTED(.ack_timeout = timeout, .fewer_retries = 4) };
	struct request requests[] = { transfer(IBV_WR_SEND, 0, 0, 100), transfer(IBV_WR_RDMA_READ, 100, 100, 100),
				      transfer(IBV_WR_RDMA_WRITE, 200, 200, 100), transfer(IBV_WR_RDMA_WRITE, 300, 300, LONG) };
	if (IS_SERVER) {
		CHECK_EQ(post_receive(queues, &region, requests), 0);
		stop_for_a_while();
	} else {
		await_stop();
	}
	EACH(request, requests) {
		CHECK(IS_SERVER || !post_request(&queues[(request - requests) % 2], &region, request));
		model_request(queues, &region, request);
	}
	EACH(request, requests)
		if (IS_CLIENT)
			expect_sent(&queues[(request - requests) % 2], request);
	meet();
	check_region(&region);
}

CASE(stopped_peer_that_dies_gives_the_retry_error)
{
	struct region region = heap_region(100, FULL_ACCESS);
	struct queue queue = CONNECTED(.ack_timeout = TIMEOUT, .fewer_retries = 7);
	struct request request = transfer(IBV_WR_SEND, 0, 0, 100);
	if (IS_SERVER) {
		stop_for_a_while();
		die();
	}
	await_stop();
	double start = now();
	/* With no receive, it cannot succeed in the moment between. */
	CHECK_EQ(post_request(&queue, &region, &request), 0);
	expect_completion(queue.send_cq, 0, IBV_WC_RETRY_EXC_ERR);
	CHECK(now() > start + 0.3);
	_exit(0);
}

CASE(gdb_holds_the_peer_and_requests_wait)
{
	struct region region = heap_region(8, FULL_ACCESS);
	struct queue queue = CONNECTED(.ack_timeout = TIMEOUT, .fewer_retries = 4);
	struct request request = transfer(IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 0, 8);
	if (IS_SERVER) {
		char command[200];
		prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
		snprintf(command, sizeof command, "gdb -batch -nx -readnever -p %d -ex 'shell sleep 1.5' >/dev/null 2>&1", getpid());
		CHECK_EQ(system(command), 0);
		return;
	}
	for (double start = now(); now() < start + 1;) {
		usleep(10000);
		start = now();
		CHECK_EQ(post_request(&queue, &region, &request), 0);
		expect_completion(queue.send_cq, 0, IBV_WC_SUCCESS);
	}
}

static bool is_stopped(pid_t process)
{
	char text[200] = "";
	snprintf(text, sizeof text, "/proc/%d/stat", process);
	int file = open(text, O_RDONLY | O_CLOEXEC);
	CHECK(read(file, text, sizeof text - 1) > 0 && !close(file));
	return strstr(text, ") T ");
}

/* The server sleeps, so the client copies by itself, and is often stopped on its way into that copy. */
CASE(local_writer_that_is_stopped_blocks_nothing_and_writes_no_more)
{
	enum { LENGTH = 1 << 20 };
	pid_t writer = getpid();
	swap(&writer, sizeof writer);
	struct region region = heap_region(LENGTH, FULL_ACCESS);
	struct request request = transfer(IBV_WR_RDMA_WRITE, 0, 0, LENGTH);
	for (int turn = 0; turn < 20; turn++) {
		struct queue queue = CONNECTED(.ack_timeout = TIMEOUT, .fewer_retries = 7);
		struct ibv_wc completion = { 0 };
		while (IS_CLIENT && completion.status == IBV_WC_SUCCESS) {
			usleep(300);
			CHECK_EQ(post_request(&queue, &region, &request), 0);
			while (!ibv_poll_cq(queue.send_cq, 1, &completion))
				;
		}
		if (IS_SERVER) {
			usleep(10000 + 137 * turn);
			CHECK(!kill(writer, SIGSTOP));
			while (!is_stopped(writer))
				usleep(100);
			destroy_queue(&queue);
			CHECK_EQ(ibv_dereg_mr(region.mr), 0);
			memcpy(region.bytes, region.model[SERVER], LENGTH);
			CHECK(!kill(writer, SIGCONT));
		}
		meet();
		check_region(&region);
		CHECK(IS_CLIENT || (region.mr = ibv_reg_mr(device.pd, region.bytes, LENGTH, FULL_ACCESS)));
		advertise(&region, (uintptr_t)region.bytes, region.mr->rkey);
	}
}
