/* `fail`: a call gives the chosen errno, and does nothing. */
#include "rule.h"

#include <stdlib.h>

/* No verb gives this errno by itself. */
#define FAILS_ONCE(verb, succeeds) \
	(fault("fail " verb " with EDQUOT"), errno = 0, CHECK(!(succeeds)), CHECK_EQ(errno, EDQUOT), CHECK(succeeds))

CASE(call_of_each_verb_fails_once)
{
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_mr *mr;
	struct ibv_mw *mw;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_srq *srq;
	struct ibv_qp *qp;
	static char bytes[64];
	if (IS_SERVER)
		return;
	FAILS_ONCE("ibv_open_device", context = ibv_open_device(device.context->device));
	FAILS_ONCE("ibv_query_device", !ibv_query_device(context, &device.limits));
	FAILS_ONCE("ibv_query_port", !ibv_query_port(context, PORT_NUMBER, &device.port));
	FAILS_ONCE("ibv_query_gid", !ibv_query_gid(context, PORT_NUMBER, 0, &device.gid));
	FAILS_ONCE("ibv_alloc_pd", pd = ibv_alloc_pd(context));
	FAILS_ONCE("ibv_reg_mr", mr = ibv_reg_mr(pd, bytes, sizeof bytes, 0));
	FAILS_ONCE("ibv_rereg_mr", !ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, FULL_ACCESS));
	FAILS_ONCE("ibv_alloc_mw", mw = ibv_alloc_mw(pd, IBV_MW_TYPE_1));
	FAILS_ONCE("ibv_create_comp_channel", channel = ibv_create_comp_channel(context));
	FAILS_ONCE("ibv_create_cq", cq = ibv_create_cq(context, 4, NULL, NULL, 0));
	FAILS_ONCE("ibv_resize_cq", !ibv_resize_cq(cq, 8));
	FAILS_ONCE("ibv_req_notify_cq", !ibv_req_notify_cq(cq, 0));
	FAILS_ONCE("ibv_poll_cq", ibv_poll_cq(cq, 1, &(struct ibv_wc){ 0 }) >= 0);

	struct ibv_srq_init_attr shared = { .attr = { 1, 1 } };
	struct ibv_recv_wr receive = { 0 }, *bad;
	FAILS_ONCE("ibv_create_srq", srq = ibv_create_srq(pd, &shared));
	FAILS_ONCE("ibv_modify_srq", !ibv_modify_srq(srq, &shared.attr, IBV_SRQ_LIMIT));
	FAILS_ONCE("ibv_query_srq", !ibv_query_srq(srq, &shared.attr));
	FAILS_ONCE("ibv_post_srq_recv", !ibv_post_srq_recv(srq, &receive, &bad));

	struct ibv_qp_init_attr setup = { .qp_type = IBV_QPT_UD, .send_cq = cq, .recv_cq = cq, .cap = { 1, 1, 1, 1 } };
	struct ibv_qp_attr init = { .qp_state = IBV_QPS_INIT, .port_num = PORT_NUMBER };
	union ibv_gid group = { .raw = { [10] = 0xff, 0xff, 239, 1, 2, 3 } };
	FAILS_ONCE("ibv_create_qp", qp = ibv_create_qp(pd, &setup));
	FAILS_ONCE("ibv_modify_qp", !ibv_modify_qp(qp, &init, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY));
	FAILS_ONCE("ibv_query_qp", !ibv_query_qp(qp, &init, IBV_QP_STATE, &setup));
	FAILS_ONCE("ibv_post_recv", !ibv_post_recv(qp, &receive, &bad));
	FAILS_ONCE("ibv_attach_mcast", !ibv_attach_mcast(qp, &group, 0));
	FAILS_ONCE("ibv_detach_mcast", !ibv_detach_mcast(qp, &group, 0));
	struct ibv_ah_attr path = path_to(device.gid);
	FAILS_ONCE("ibv_create_ah", ibv_create_ah(device.pd, &path));

	FAILS_ONCE("ibv_destroy_qp", !ibv_destroy_qp(qp));
	FAILS_ONCE("ibv_destroy_srq", !ibv_destroy_srq(srq));
	FAILS_ONCE("ibv_destroy_cq", !ibv_destroy_cq(cq));
	FAILS_ONCE("ibv_dealloc_mw", !ibv_dealloc_mw(mw));
	FAILS_ONCE("ibv_dereg_mr", !ibv_dereg_mr(mr));
	FAILS_ONCE("ibv_dealloc_pd", !ibv_dealloc_pd(pd));
	CHECK(!ibv_destroy_comp_channel(channel) && !ibv_close_device(context));
}

static void serve_with_failures(struct rdma_cm_id *id, const char *address)
{
	FAILS_ONCE("rdma_bind_addr", !rdma_bind_addr(id, ADDRESS(address, 7471)));
	FAILS_ONCE("rdma_listen", !rdma_listen(id, 1));
	meet();
	id = expect(RDMA_CM_EVENT_CONNECT_REQUEST, 0).e.id;
	FAILS_ONCE("rdma_reject", !rdma_reject(id, NULL, 0));

	/* As in librdmacm, a failed accept leaves the queue pair in the error state. */
	id = with_qp(expect(RDMA_CM_EVENT_CONNECT_REQUEST, 0).e.id);
	fault("fail rdma_accept with EDQUOT");
	CHECK_FAILS(rdma_accept(id, NULL), EDQUOT);
	rdma_destroy_qp(id);
	CHECK(!rdma_accept(with_qp(id), NULL));
	expect(RDMA_CM_EVENT_ESTABLISHED, 0);
	FAILS_ONCE("rdma_disconnect", !rdma_disconnect(id));
}

static void connect_with_failures(struct rdma_cm_id *id, const char *address)
{
	enum { BY_PROGRAM = 28 };
	meet();
	FAILS_ONCE("rdma_resolve_addr", !rdma_resolve_addr(id, NULL, ADDRESS(address, 7471), WAIT_MS));
	expect(RDMA_CM_EVENT_ADDR_RESOLVED, 0);
	FAILS_ONCE("rdma_resolve_route", !rdma_resolve_route(id, WAIT_MS));
	expect(RDMA_CM_EVENT_ROUTE_RESOLVED, 0);
	with_qp(id);
	FAILS_ONCE("rdma_connect", !rdma_connect(id, NULL));
	expect(RDMA_CM_EVENT_REJECTED, BY_PROGRAM);
	establish(routed_to(RDMA_PS_TCP, address, 7471));
	expect(RDMA_CM_EVENT_DISCONNECTED, 0);

	id = new_id(RDMA_PS_UDP);
	CHECK(!rdma_bind_addr(id, ADDRESS("127.0.0.1", 0)));
	FAILS_ONCE("rdma_join_multicast", !rdma_join_multicast(id, ADDRESS("239.1.2.3", 0), NULL));
}

CASE(call_of_each_connection_verb_fails_once)
{
	struct rdma_cm_id *id;
	FAILS_ONCE("rdma_create_id", !rdma_create_id(channel(), &id, NULL, RDMA_PS_TCP));
	(IS_SERVER ? serve_with_failures : connect_with_failures)(id, server_address());
}

CASE(call_that_fails_is_the_nth_and_sends_nothing)
{
	struct queue queue = CONNECTED();
	struct region region = heap_region(1000, FULL_ACCESS);
	fault_on(CLIENT, "fail 2nd-3rd post_send with ENOMEM; fail every 5th post_send with EAGAIN");
	int outcomes[] = { 0, ENOMEM, ENOMEM, 0, EAGAIN, 0, 0, 0, 0, EAGAIN };
	EACH(outcome, outcomes) {
		struct request write = transfer(IBV_WR_RDMA_WRITE, 0, 100 * (outcome - outcomes), 100);
		if (!*outcome)
			run(&queue, &region, write);
		else if (IS_CLIENT)
			CHECK_EQ(post_request(&queue, &region, &write), *outcome);
	}
	meet();
	check_region(&region);
	CHECK_EQ(state_of(&queue), IBV_QPS_RTS);
}

CASE(call_that_closes_a_context_is_no_call_to_destroy_its_objects)
{
	struct ibv_context *other = ibv_open_device(device.context->device);
	CHECK(other && ibv_alloc_pd(other));
	fault("fail dealloc_pd with EDQUOT");
	CHECK(!ibv_close_device(other));
	CHECK_EQ(ibv_dealloc_pd(device.pd), EDQUOT);
}

CASE(call_is_counted_across_closings_and_a_failed_device_takes_its_rules_along)
{
	struct ibv_device *listed = device.context->device;
	CHECK(!ibv_close_device(device.context));
	setenv("SOFTRDMA_FAULT", "fail open_device EBUSY; fail 3rd open_device EPERM; fatal at 5th open_device", 1);
	int outcomes[] = { EBUSY, 0, EPERM, 0, EIO, 0, 0, 0 };
	EACH(outcome, outcomes) {
		step("opening %td", outcome - outcomes + 1);
		struct ibv_context *context = ibv_open_device(listed);
		CHECK_EQ(context ? ibv_close_device(context) : errno, *outcome);
	}
}
