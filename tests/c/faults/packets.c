/* Packet faults that come while connections are in use, whichever link those had. */
#include "rule.h"
#include "support/mix.h"

CASE(packet_that_is_dropped_is_the_nth_of_its_kind)
{
	struct queue queue = CONNECTED(.type = IBV_QPT_UC);
	struct region region = heap_region(1000, FULL_ACCESS);
	fault_on(CLIENT, "drop 2nd send");
	run(&queue, &region, transfer(IBV_WR_SEND, 0, 0, 100));
	run(&queue, &region, transfer(IBV_WR_RDMA_WRITE_WITH_IMM, 100, 100, 100));
	struct request lost = transfer(IBV_WR_SEND, 200, 200, 50), next = transfer(IBV_WR_SEND, 300, 300, 100);
	CHECK(IS_CLIENT || !post_receive(&queue, &region, &next));
	meet();
	model_request(&queue, &region, &next);
	if (IS_CLIENT)
		CHECK(!post_request(&queue, &region, &lost) && !post_request(&queue, &region, &next));
	else
		expect_received(&queue, &region, &next);
	check_region(&region);
}

CASE(packet_that_acknowledges_is_dropped_after_its_write_has_landed)
{
	struct queue queue = CONNECTED(.ack_timeout = SHORT_TIMEOUT);
	struct region region = heap_region(1000, FULL_ACCESS);
	struct request write = transfer(IBV_WR_RDMA_WRITE, 0, 500, 100);
	/* On one host, these open the direct path, which has no acknowledgements. */
	for (int round = 0; round < 3; round++)
		run(&queue, &region, transfer(IBV_WR_RDMA_WRITE, 0, 0, 100));
	fault_on(SERVER, "drop every ack");
	run(&queue, &region, transfer(IBV_WR_RDMA_READ, 200, 200, 100));
	run_failing(&queue, &region, write, IBV_WC_RETRY_EXC_ERR);
	model_request(&queue, &region, &write);
	check_region(&region);
}

CASE(packet_of_each_kind_is_dropped_and_no_other)
{
	struct queue spared = CONNECTED();
	struct region region = heap_region(1000, FULL_ACCESS), unchecked = heap_region(1000, FULL_ACCESS);
	enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD };
	struct { const char *rule; enum role sender; enum ibv_wr_opcode opcode; bool is_refused; } drops[] = {
		{ "drop every write", CLIENT, IBV_WR_RDMA_WRITE, false },
		{ "drop every read", CLIENT, IBV_WR_RDMA_READ, false },
		{ "drop every atomic", CLIENT, IBV_WR_ATOMIC_FETCH_AND_ADD, false },
		{ "drop every read-response", SERVER, IBV_WR_RDMA_READ, false },
		{ "drop every atomic-ack", SERVER, IBV_WR_ATOMIC_FETCH_AND_ADD, false },
		{ "drop every nak", SERVER, IBV_WR_RDMA_WRITE, true },
		{ "drop every rnr-nak", SERVER, IBV_WR_SEND, true },
	};
	EACH(drop, drops) {
		struct queue struck = CONNECTED(.ack_timeout = SHORT_TIMEOUT, .fewer_retries = 6, .fewer_rnr_retries = 7);
		struct request request = transfer(drop->opcode, 0, 8, 8);
		request.rkey_error = drop->is_refused ? WRONG_INDEX : 0;
		fault_on(drop->sender, drop->rule);
		EACH(opcode, opcodes)
			if (*opcode != drop->opcode || drop->is_refused)
				run(&spared, &region, transfer(*opcode, 0, 8, 8));
		run_failing(&struck, &unchecked, request, IBV_WC_RETRY_EXC_ERR);
		destroy_queue(&struck);
		fault_on(drop->sender, "clear");
	}
}

CASE(packet_faults_come_and_go_without_harm_to_a_connection)
{
	struct queue queue = CONNECTED();
	struct region region = heap_region(MIX_REGION_LENGTH, FULL_ACCESS);
	run_mix(&queue, &region, 1, true);
	fault_on(SERVER, "drop 2%, burst 3, duplicate 2%, reorder 2%, corrupt 1%");
	run_mix(&queue, &region, 2, true);
	fault_on(CLIENT, "delay 200us, rate 500Mbit");
	run_mix(&queue, &region, 2, true);
	/* These change the links in the middle of the traffic. */
	fault("clear; drop 1%% at every 7th post_send; drop 0 at every 11th post_send");
	run_mix(&queue, &region, 4, true);
	fault("clear");
	run_mix(&queue, &region, 1, true);
}
