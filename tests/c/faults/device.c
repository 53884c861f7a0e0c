/* `port`, `disconnect` and `fatal`. */
#include "rule.h"

#include <stdio.h>

static void expect_port(enum ibv_event_type type)
{
	struct ibv_async_event event = next_event();
	CHECK_EQ(event.event_type, type);
	CHECK_EQ(event.element.port_num, PORT_NUMBER);
}

static enum ibv_port_state port_state(void)
{
	CHECK_EQ(ibv_query_port(device.context, PORT_NUMBER, &device.port), 0);
	int shown = -1;
	FILE *file = fopen("/sys/class/infiniband/soft0/ports/1/state", "re");
	CHECK(file && fscanf(file, "%d", &shown) == 1 && !fclose(file));
	CHECK_EQ(shown, device.port.state);
	return device.port.state;
}

CASE(port_that_is_down_briefly_only_delays)
{
	struct queue queue = CONNECTED();
	struct region region = heap_region(100000, FULL_ACCESS);
	struct request requests[] = { transfer(IBV_WR_SEND, 0, 0, 50000), transfer(IBV_WR_RDMA_READ, 50000, 50000, 50000) };
	fault_on(CLIENT, "port down for 100ms at 2nd post_send");
	CHECK(!is_readable(device.context->async_fd));
	run_all(&queue, &region, requests, COUNT(requests));
	if (IS_CLIENT) {
		expect_port(IBV_EVENT_PORT_ERR);
		expect_port(IBV_EVENT_PORT_ACTIVE);
	}
	CHECK_EQ(port_state(), IBV_PORT_ACTIVE);
}

CASE(port_that_stays_down_uses_up_the_retries_of_both_sides)
{
	struct queue queue = CONNECTED(.ack_timeout = SHORT_TIMEOUT), idle = CONNECTED();
	struct region region = heap_region(1000, FULL_ACCESS);
	struct request write = transfer(IBV_WR_RDMA_WRITE, 0, 100, 100);
	/* On one host, these open the direct path each way. */
	for (int round = 0; round < 6; round++, write.from = !write.from)
		run(&queue, &region, write);
	if (IS_SERVER) {
		fault("port down after 10ms");
		expect_port(IBV_EVENT_PORT_ERR);
		CHECK_EQ(port_state(), IBV_PORT_DOWN);
	}
	meet();
	write = transfer(IBV_WR_RDMA_WRITE, 0, 500, 100);
	CHECK_EQ(post_request(&queue, &region, &write), 0);
	expect_completion(queue.send_cq, write.id, IBV_WC_RETRY_EXC_ERR);
	meet();
	check_region(&region);
	fault_on(SERVER, "port up");
	if (IS_SERVER)
		expect_port(IBV_EVENT_PORT_ACTIVE);
	run(&idle, &region, write);
}

CASE(port_comes_up_after_the_shortest_outage)
{
	fault("port down for 0s at every query_gid");
	for (int round = 0; round < 100; round++) {
		CHECK_EQ(ibv_query_gid(device.context, PORT_NUMBER, 0, &device.gid), 0);
		expect_port(IBV_EVENT_PORT_ERR);
		expect_port(IBV_EVENT_PORT_ACTIVE);
	}
}

CASE(port_follows_its_latest_rule)
{
	fault("port down for 1ms, port down, fatal after 20ms");
	expect_port(IBV_EVENT_PORT_ERR);
	CHECK_EQ(next_event().event_type, IBV_EVENT_DEVICE_FATAL);
}

CASE(disconnect_without_a_manager_is_a_fatal_queue_pair_error)
{
	struct queue first = CONNECTED(), second = CONNECTED(), third = CONNECTED();
	struct region region = heap_region(1000, FULL_ACCESS);
	struct request send = transfer(IBV_WR_SEND, 0, 500, 100);
	if (IS_SERVER) {
		CHECK_EQ(post_receive(&second, &region, &send), 0);
		fault("disconnect 2nd");
		expect_event(IBV_EVENT_QP_FATAL, second.qp);
		expect_completion(second.receive_cq, send.id, IBV_WC_WR_FLUSH_ERR);
		fault("disconnect qp %u", third.qp->qp_num);
		expect_event(IBV_EVENT_QP_FATAL, third.qp);
	}
	run(&first, &region, send);
}

static void expect_flushed_receive(struct rdma_cm_id *id)
{
	struct ibv_wc flushed;
	CHECK_EQ(rdma_get_recv_comp(id, &flushed), 1);
	CHECK_EQ(flushed.status, IBV_WC_WR_FLUSH_ERR);
	CHECK_EQ(attributes_of(id->qp).qp_state, IBV_QPS_ERR);
}

CASE(disconnect_reaches_both_ids)
{
	for (enum role struck = CLIENT; struck <= SERVER; struck++) {
		struct rdma_cm_id *id = establish(rendezvous(RDMA_PS_TCP));
		exchange(id, 1);
		CHECK(!rdma_post_recvv(id, NULL, NULL, 0));
		fault_on(struck, "disconnect");
		if (settings.role == struck)
			expect_flushed_receive(id);
		CHECK(expect(RDMA_CM_EVENT_DISCONNECTED, 0).e.id == id);
		CHECK(!rdma_disconnect(id));
		CHECK(!is_readable(id->verbs->async_fd));
		meet();
		rdma_destroy_qp(id);
		CHECK(!rdma_destroy_id(id));
	}
}

CASE(fatal_flushes_everything_and_leaves_only_cleaning_up)
{
	struct queue queue = CONNECTED(.ack_timeout = SHORT_TIMEOUT), datagrams = CONNECTED(.type = IBV_QPT_UD);
	struct region region = heap_region(1000, FULL_ACCESS);
	struct request write = transfer(IBV_WR_RDMA_WRITE, 0, 500, 100), send = transfer(IBV_WR_SEND, 0, 0, 100);
	CHECK_EQ(post_receive(&datagrams, &region, &send), 0);
	CHECK_EQ(ibv_req_notify_cq(datagrams.receive_cq, 0), 0);
	fault_on(SERVER, "fatal");
	run_failing(&queue, &region, write, IBV_WC_RETRY_EXC_ERR);
	check_region(&region);
	if (IS_CLIENT)
		return;
	CHECK_EQ(next_event().event_type, IBV_EVENT_DEVICE_FATAL);
	CHECK(!is_readable(device.context->async_fd));
	expect_notification(&datagrams);
	expect_completion(datagrams.receive_cq, send.id, IBV_WC_WR_FLUSH_ERR);
	CHECK_EQ(post_request(&queue, &region, &write), 0);
	expect_completion(queue.send_cq, write.id, IBV_WC_WR_FLUSH_ERR);
	fault("clear");
	CHECK_REFUSED(ibv_alloc_pd(device.context), EIO);
	CHECK_REFUSED(ibv_create_cq(device.context, 1, NULL, NULL, 0), EIO);
	CHECK_EQ(ibv_query_port(device.context, PORT_NUMBER, &device.port), EIO);
	CHECK_EQ(ibv_modify_qp(queue.qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RESET }, IBV_QP_STATE), 0);
	destroy_queue(&queue);
	destroy_queue(&datagrams);
	CHECK(!ibv_dereg_mr(region.mr) && !ibv_dealloc_pd(device.pd) && !ibv_close_device(device.context));
	open_device();
	CHECK_EQ(device.port.state, IBV_PORT_ACTIVE);
}

CASE(fatal_reaches_every_context_and_id)
{
	struct rdma_cm_id *id = establish(rendezvous(RDMA_PS_TCP));
	struct ibv_async_event event;
	fault_on(CLIENT, "fatal");
	if (IS_SERVER)
		return;
	CHECK(expect(RDMA_CM_EVENT_DEVICE_REMOVAL, 0).e.id == id);
	CHECK_EQ(next_event().event_type, IBV_EVENT_DEVICE_FATAL);
	CHECK(!ibv_get_async_event(id->verbs, &event) && event.event_type == IBV_EVENT_DEVICE_FATAL);
	ibv_ack_async_event(&event);
	CHECK(!rdma_disconnect(id));
	rdma_destroy_qp(id);
	CHECK(!rdma_destroy_id(id));
}
