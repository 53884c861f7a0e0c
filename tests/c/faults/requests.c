/* `complete`: a work request ends with the chosen status, and its queue pair suffers for it. */
#include "rule.h"

#define NAMED(status) { #status, status }

struct named { const char *name; enum ibv_wc_status status; };

/* Of five unsignalled writes, the third fails. */
static void fail_third_write(struct region *region, const struct named *chosen)
{
	struct queue queue = CONNECTED(.selective = true);
	struct request receive = transfer(IBV_WR_SEND, 0, 0, 0);
	if (IS_CLIENT) {
		fault("complete 3rd write with %s", chosen->name);
		CHECK_EQ(post_receive(&queue, region, &receive), 0);
	}
	for (int id = 1; id <= 5; id++) {
		struct request write = transfer(IBV_WR_RDMA_WRITE, chosen->status, 5000 * id, 5000);
		write.id = id;
		CHECK(IS_SERVER || !post_request(&queue, region, &write));
		if (id < 3)
			model_request(&queue, region, &write);
	}
	if (IS_CLIENT) {
		expect_completion(queue.send_cq, 3, chosen->status);
		expect_completion(queue.send_cq, 4, IBV_WC_WR_FLUSH_ERR);
		expect_completion(queue.send_cq, 5, IBV_WC_WR_FLUSH_ERR);
		expect_completion(queue.receive_cq, receive.id, IBV_WC_WR_FLUSH_ERR);
	}
	meet();
	bool has_refused = IS_SERVER && chosen->status == IBV_WC_REM_ACCESS_ERR;
	if (has_refused)
		expect_event(IBV_EVENT_QP_ACCESS_ERR, queue.qp);
	CHECK_EQ(state_of(&queue), IS_CLIENT || has_refused ? IBV_QPS_ERR : IBV_QPS_RTS);
	check_region(region);
	destroy_queue(&queue);
}

CASE(request_fails_in_order_and_flushes_the_rest)
{
	struct region region = heap_region(30000, FULL_ACCESS);
	struct named statuses[] = {
		NAMED(IBV_WC_RETRY_EXC_ERR), NAMED(IBV_WC_REM_ACCESS_ERR), NAMED(IBV_WC_LOC_PROT_ERR),
		NAMED(IBV_WC_WR_FLUSH_ERR), NAMED(IBV_WC_GENERAL_ERR),
	};
	EACH(chosen, statuses)
		fail_third_write(&region, chosen);
}

CASE(request_is_counted_by_its_kind_and_queue_pair)
{
	struct queue spared = CONNECTED(), struck = CONNECTED();
	struct region region = heap_region(1000, FULL_ACCESS);
	struct request read = transfer(IBV_WR_RDMA_READ, 0, 500, 100);
	if (IS_CLIENT)
		fault("complete 3rd read with BAD_RESP_ERR on qp %#x", struck.qp->qp_num);
	for (int round = 0; round < 2; round++) {
		run(&spared, &region, read);
		run(&struck, &region, transfer(IBV_WR_SEND, 100, 200, 100));
		run(&struck, &region, read);
	}
	run_failing(&struck, &region, read, IBV_WC_BAD_RESP_ERR);
	run(&spared, &region, read);
}

CASE(request_on_a_datagram_queue_pair_stops_only_its_sends)
{
	struct queue queue = CONNECTED(.type = IBV_QPT_UD);
	struct region region = heap_region(1000, FULL_ACCESS);
	struct request send = { .opcode = IBV_WR_SEND, .local = SPAN(0, 100), .remote = SPAN(500, 200) };
	fault_on(CLIENT, "complete wr with LOC_QP_OP_ERR");
	run_failing(&queue, &region, send, IBV_WC_LOC_QP_OP_ERR);
	CHECK(IS_SERVER || !ibv_modify_qp(queue.qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RTS }, IBV_QP_STATE));
	run(&queue, &region, send);
}

CASE(request_for_a_receive_fails_its_sender_too)
{
	struct region region = heap_region(1000, FULL_ACCESS);
	struct request send = transfer(IBV_WR_SEND, 0, 500, 100);
	struct { struct named own; enum ibv_wc_status senders; } outcomes[] = {
		{ NAMED(IBV_WC_LOC_LEN_ERR), IBV_WC_REM_INV_REQ_ERR },
		{ NAMED(IBV_WC_LOC_PROT_ERR), IBV_WC_REM_OP_ERR },
		{ NAMED(IBV_WC_LOC_ACCESS_ERR), IBV_WC_REM_ACCESS_ERR },
	};
	EACH(outcome, outcomes) {
		struct queue queue = CONNECTED();
		if (IS_SERVER)
			fault("complete 2nd recv with %s", outcome->own.name);
		run(&queue, &region, send);
		CHECK(IS_CLIENT || (!post_receive(&queue, &region, &send) && !post_receive(&queue, &region, &send)));
		run_failing(&queue, &region, send, outcome->senders);
		if (IS_SERVER) {
			expect_completion(queue.receive_cq, send.id, outcome->own.status);
			expect_completion(queue.receive_cq, send.id, IBV_WC_WR_FLUSH_ERR);
		}
		CHECK_EQ(state_of(&queue), IBV_QPS_ERR);
	}
}

CASE(request_that_fails_ends_the_use_of_a_shared_queue)
{
	struct ibv_srq *srq = ibv_create_srq(device.pd, &(struct ibv_srq_init_attr){ .attr = { 1, 1 } });
	struct queue queue = CONNECTED(.srq = srq);
	struct region region = heap_region(100, FULL_ACCESS);
	fault_on(CLIENT, "complete send with RNR_RETRY_EXC_ERR");
	run_failing(&queue, &region, transfer(IBV_WR_SEND, 0, 0, 0), IBV_WC_RNR_RETRY_EXC_ERR);
	if (IS_CLIENT)
		expect_event(IBV_EVENT_QP_LAST_WQE_REACHED, queue.qp);
}
