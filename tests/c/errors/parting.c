/* A side that has answered every message at once takes one more, and does not answer. A device that
 * has learnt to send its ACKs with the answers must still acknowledge that message. */
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "support/request.h"

enum { LEAST_ROUNDS = 300, WARMING_NANOSECONDS = 100000000 };

static int64_t nanoseconds(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000 + now.tv_nsec;
}

/* Returns on the server when it has seen the last message, and on the client when that has completed. */
static void leave_a_message_unanswered(struct queue *queue)
{
	struct region region = heap_region(100, FULL_ACCESS);
	struct request message = transfer(IBV_WR_SEND, 0, 0, 8), last = transfer(IBV_WR_SEND, 0, 0, 4);
	CHECK_EQ(post_receive(queue, &region, &message), 0);
	meet();
	int64_t end = nanoseconds() + WARMING_NANOSECONDS;
	for (int round = 0; IS_CLIENT && (round < LEAST_ROUNDS || nanoseconds() < end); round++) {
		CHECK_EQ(post_request(queue, &region, &message), 0);
		expect_completion(queue->receive_cq, 0, IBV_WC_SUCCESS);
		/* With the answer here, the ACK must not be far behind. */
		expect_completion(queue->send_cq, 0, IBV_WC_SUCCESS);
		CHECK_EQ(post_receive(queue, &region, &message), 0);
	}
	if (IS_CLIENT) {
		CHECK_EQ(post_request(queue, &region, &last), 0);
		expect_completion(queue->send_cq, 0, IBV_WC_SUCCESS);
		return;
	}
	while (expect_completion(queue->receive_cq, 0, IBV_WC_SUCCESS).byte_len != length_of(&last.local)) {
		CHECK_EQ(post_receive(queue, &region, &message), 0);
		CHECK_EQ(post_request(queue, &region, &message), 0);
		expect_completion(queue->send_cq, 0, IBV_WC_SUCCESS);
	}
}

CASE(unanswered_message_of_a_peer_that_is_killed)
{
	struct queue queue = CONNECTED(.ack_timeout = 14);
	leave_a_message_unanswered(&queue);
	if (IS_SERVER)
		die();
	_exit(0);
}

CASE(unanswered_message_of_a_peer_that_exits)
{
	struct queue queue = CONNECTED(.ack_timeout = 14);
	leave_a_message_unanswered(&queue);
	exit(0);
}

CASE(unanswered_message_of_a_peer_that_destroys_its_queue_pair)
{
	struct queue queue = CONNECTED(.ack_timeout = 14);
	leave_a_message_unanswered(&queue);
	destroy_queue(&queue);
}

CASE(unanswered_message_of_a_peer_that_makes_no_more_calls)
{
	/* No retry can make up for an ACK that never leaves. */
	struct queue queue = CONNECTED(.ack_timeout = 19, .fewer_retries = 7);
	leave_a_message_unanswered(&queue);
}
