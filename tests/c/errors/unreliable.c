/* UC and UD drop what they cannot take, tell nobody, and go on. */
#include "support/failure.h"

enum { LENGTH = 10000 };

/* Sends `lost`, then shows by a message on another queue pair that it has come and gone. */
static void expect_dropped(const struct queue *queue, struct region *region, struct request lost)
{
	struct queue witness = CONNECTED(.type = queue->options.type);
	if (IS_CLIENT) {
		CHECK_EQ(post_request(queue, region, &lost), 0);
		expect_sent(queue, &lost);
	}
	run(&witness, region, (struct request){ .opcode = IBV_WR_SEND, .remote = SPAN(LENGTH - GRH_LENGTH, GRH_LENGTH) });
	expect_no_completion(queue->receive_cq);
	CHECK_EQ(state_of(queue), IBV_QPS_RTS);
}

static const struct request good_send = {
	.opcode = IBV_WR_SEND, .local = { 1, { { 5000, 900 } } }, .remote = { 1, { { 0, 1000 } } },
};

CASE(uc_drops_a_bad_write_and_a_send_with_no_receive)
{
	struct queue queue = CONNECTED(.type = IBV_QPT_UC);
	struct region region = heap_region(LENGTH, FULL_ACCESS);
	struct request wrong_key = transfer(IBV_WR_RDMA_WRITE, 0, 0, 9000);
	wrong_key.rkey_error = WRONG_TAG;
	struct request lost[] = { wrong_key, transfer(IBV_WR_RDMA_WRITE, 0, 1001, 9000), transfer(IBV_WR_SEND, 0, 0, 9000) };
	EACH(request, lost) {
		step("request %ld", request - lost);
		expect_dropped(&queue, &region, *request);
		run(&queue, &region, good_send);
	}
}

CASE(ud_drops_a_send_with_no_receive)
{
	struct queue queue = CONNECTED(.type = IBV_QPT_UD);
	struct region region = heap_region(LENGTH, FULL_ACCESS);
	expect_dropped(&queue, &region, transfer(IBV_WR_SEND, 0, 0, 100));
	run(&queue, &region, good_send);
}

CASE(ud_drops_a_send_with_a_wrong_qkey)
{
	struct queue queue = CONNECTED(.type = IBV_QPT_UD);
	struct region region = heap_region(LENGTH, FULL_ACCESS);
	struct request send = good_send;
	send.qkey_error = 1;
	CHECK_EQ(post_receive(&queue, &region, &send), 0);
	expect_dropped(&queue, &region, send);
}

CASE(ud_drops_a_send_that_is_too_long_and_keeps_its_receive)
{
	struct queue queue = CONNECTED(.type = IBV_QPT_UD);
	struct region region = heap_region(LENGTH, FULL_ACCESS);
	struct request send = { .opcode = IBV_WR_SEND, .local = SPAN(0, 100), .remote = SPAN(0, GRH_LENGTH + 99) };
	CHECK_EQ(post_receive(&queue, &region, &send), 0);
	expect_dropped(&queue, &region, send);
	send.local = SPAN(0, 99);
	model_request(&queue, &region, &send);
	meet();
	if (IS_CLIENT) {
		CHECK_EQ(post_request(&queue, &region, &send), 0);
		expect_sent(&queue, &send);
	} else {
		expect_received(&queue, &region, &send);
	}
	check_region(&region);
}

CASE(ud_send_queue_recovers_from_a_local_error)
{
	struct queue queue = CONNECTED(.type = IBV_QPT_UD);
	struct region region = heap_region(LENGTH, FULL_ACCESS);
	struct request wrong_key = good_send, reply = good_send;
	wrong_key.lkey_error = WRONG_TAG;
	reply.from = SERVER;
	struct { struct request request; enum ibv_wc_status status; } failures[] = {
		{ wrong_key, IBV_WC_LOC_PROT_ERR },
		{ transfer(IBV_WR_SEND, 0, 0, 4097), IBV_WC_LOC_LEN_ERR },
	};
	EACH(failure, failures) {
		step("status %d", failure->status);
		run_failing(&queue, &region, failure->request, failure->status);
		run(&queue, &region, reply);
		CHECK_EQ(ibv_modify_qp(queue.qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RTS }, IBV_QP_STATE), 0);
		run(&queue, &region, good_send);
	}
}
