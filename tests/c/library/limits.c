/* Each kind of object can be made as often as the device advertises, and once more is refused. */
#include <rdma/rdma_cma.h>
#include <sys/resource.h>

#include "library.h"
#include "support/queue.h"

static struct ibv_pd *pd;
static struct ibv_cq *cq;

static void *make_domain(void) { return ibv_alloc_pd(device.context); }
static void *make_cq(void) { return ibv_create_cq(device.context, device.limits.max_cqe, NULL, NULL, 0); }
static void *make_qp(void) { return create_qp(pd, cq, IBV_QPT_RC); }
static void *make_region(void) { return ibv_reg_mr(pd, &pd, 0, 0); }

static void *make_channel(void) { return ibv_create_comp_channel(device.context); }
static void *make_thread_domain(void) { return ibv_alloc_td(device.context, &(struct ibv_td_init_attr){ 0 }); }

static void *make_address(void)
{
	struct ibv_ah_attr path = path_to(device.gid);
	return ibv_create_ah(pd, &path);
}

static void *make_id(void)
{
	static struct rdma_event_channel *channel;
	struct rdma_cm_id *id;
	CHECK(channel || (channel = rdma_create_event_channel()));
	return rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) ? NULL : id;
}

static void *make_srq(void)
{
	return ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { device.limits.max_srq_wr, 1 } });
}

static void cap_memory(void)
{
	/* The cap would count Valgrind's own memory. */
	CHECK(is_under_valgrind() || !setrlimit(RLIMIT_AS, &(struct rlimit){ 1 << 30, 1 << 30 }));
	CHECK(pd = ibv_alloc_pd(device.context));
	CHECK(cq = ibv_create_cq(device.context, 4, NULL, NULL, 0));
}

/* Returns the last one. */
static void *exhaust(void *(*make)(void), int room)
{
	void *last = NULL;
	while (room--)
		CHECK(last = make());
	CHECK_REFUSED(make(), ENOMEM);
	return last;
}

CASE(objects_run_out_at_the_advertised_counts)
{
	if (IS_SERVER)
		return;
	cap_memory();
	/* The harness has a domain too. */
	CHECK(!ibv_dealloc_pd(exhaust(make_domain, device.limits.max_pd - 2)) && make_domain());
	CHECK(!ibv_destroy_cq(exhaust(make_cq, device.limits.max_cq - 1)) && make_cq());
	CHECK(!ibv_destroy_srq(exhaust(make_srq, device.limits.max_srq)) && make_srq());
	CHECK(!ibv_destroy_qp(exhaust(make_qp, device.limits.max_qp)) && make_qp());
	CHECK(!ibv_dereg_mr(exhaust(make_region, device.limits.max_mr)) && make_region());
}

CASE(groups_and_their_members_run_out_at_the_advertised_counts)
{
	if (IS_SERVER)
		return;
	cap_memory();
	union ibv_gid group = { .raw = { [10] = 0xff, 0xff, 239, 1 } };
	struct ibv_qp *qp = NULL;
	for (int members = 0; members <= device.limits.max_mcast_qp_attach; members++) {
		CHECK(qp = create_qp(pd, cq, IBV_QPT_UD));
		CHECK_EQ(ibv_attach_mcast(qp, &group, 0), members < device.limits.max_mcast_qp_attach ? 0 : ENOMEM);
	}
	for (int groups = 1; groups <= device.limits.max_mcast_grp; groups++) {
		group.raw[15] = groups;
		CHECK_EQ(ibv_attach_mcast(qp, &group, 0), groups < device.limits.max_mcast_grp ? 0 : ENOMEM);
	}
}

CASE(handles_run_out_at_their_counts)
{
	enum { IDS = 1 << 17, ALIASES = 1 << 16 };
	if (IS_SERVER)
		return;
	cap_memory();
	CHECK(!ibv_destroy_ah(exhaust(make_address, device.limits.max_ah)) && make_address());
	CHECK(!rdma_destroy_id(exhaust(make_id, IDS)) && make_id());

	struct ibv_xrcd_init_attr unnamed = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, .fd = -1 };
	struct ibv_xrcd *xrcd = ibv_open_xrcd(device.context, &unnamed);
	struct ibv_qp_init_attr_ex setup = { .qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = xrcd };
	struct ibv_qp *target = ibv_create_qp_ex(device.context, &setup);
	CHECK(target);
	struct ibv_qp_open_attr again = {
		IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE, target->qp_num, xrcd, .qp_type = IBV_QPT_XRC_RECV,
	};
	struct ibv_td *last = exhaust(make_thread_domain, ALIASES - 1);
	CHECK_REFUSED(ibv_alloc_parent_domain(device.context, &(struct ibv_parent_domain_init_attr){ pd }), ENOMEM);
	CHECK_REFUSED(ibv_open_xrcd(device.context, &unnamed), ENOMEM);
	CHECK_REFUSED(ibv_open_qp(device.context, &again), ENOMEM);
	CHECK(!ibv_dealloc_td(last) && ibv_open_qp(device.context, &again));
}

CASE(channels_run_out_with_the_descriptors)
{
	enum { LIMIT = 64 };
	limit_descriptors(LIMIT);
	static void *channels[LIMIT];
	int count = 0;
	while ((channels[count] = make_channel()))
		count++;
	CHECK_EQ(errno, EMFILE);
	CHECK_REFUSED(rdma_create_event_channel(), EMFILE);
	CHECK_REFUSED(ibv_open_device(device.context->device), EMFILE);
	CHECK(!ibv_destroy_comp_channel(channels[0]) && (channels[0] = make_channel()));
}

CASE(events_beyond_the_unread_ones_are_lost)
{
	enum { KEPT = 1 << 16 };
	if (IS_SERVER)
		return;
	cap_memory();
	struct queue queue = create_queue((struct queue_options){ 0 });
	bring_up(&queue, endpoint_of(&queue), IBV_QPS_RTS);
	struct ibv_qp_attr drain = { .qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1 }, resume = { .qp_state = IBV_QPS_RTS };
	for (int raised = 0; raised < KEPT + 100; raised++) {
		CHECK_EQ(ibv_modify_qp(queue.qp, &drain, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY), 0);
		CHECK_EQ(ibv_modify_qp(queue.qp, &resume, IBV_QP_STATE), 0);
	}
	for (int taken = 0; taken < KEPT; taken++)
		expect_event(IBV_EVENT_SQ_DRAINED, queue.qp);
	CHECK(!is_readable(device.context->async_fd));
}

static void leave_little_memory(void)
{
	skip_under_valgrind("it would run out of memory itself");
	CHECK(!setrlimit(RLIMIT_DATA, &(struct rlimit){ 12 << 20, 12 << 20 }));
}

CASE(receives_beyond_the_memory_are_refused)
{
	struct ibv_sge list[32] = { 0 };
	struct ibv_recv_wr receive = { .sg_list = list, .num_sge = COUNT(list) }, *bad;
	struct ibv_srq_init_attr largest = { .attr = { device.limits.max_srq_wr, COUNT(list) } };
	struct ibv_srq *srq = ibv_create_srq(device.pd, &largest);
	leave_little_memory();
	int posted = 0, error;
	while (!(error = ibv_post_srq_recv(srq, &receive, &bad)))
		posted++;
	CHECK_EQ(error, ENOMEM);
	CHECK(posted > 0 && posted < device.limits.max_srq_wr);
}

CASE(sends_beyond_the_memory_are_refused)
{
	struct ibv_sge list[32] = { 0 };
	struct ibv_send_wr send = { .opcode = IBV_WR_SEND, .sg_list = list, .num_sge = COUNT(list) }, *bad;
	struct queue queue = prepare_queue((struct queue_options){ 0 });
	struct ibv_qp_init_attr largest = {
		.qp_type = IBV_QPT_RC, .send_cq = queue.send_cq, .recv_cq = queue.receive_cq,
		.cap = { device.limits.max_qp_wr, 1, COUNT(list), 1 },
	};
	CHECK(queue.qp = ibv_create_qp(device.pd, &largest));
	/* This gives up the room that was set aside. With no receive, no send finishes. */
	move_to(&queue, IBV_QPS_RESET);
	bring_up(&queue, endpoint_of(&queue), IBV_QPS_RTS);
	leave_little_memory();
	int posted = 0, error;
	while (!(error = ibv_post_send(queue.qp, &send, &bad)))
		posted++;
	CHECK_EQ(error, ENOMEM);
	CHECK(posted > 0 && posted < device.limits.max_qp_wr);
}

CASE(completions_beyond_the_memory_overrun_their_queue)
{
	struct queue queue = create_queue((struct queue_options){ .receive_cq_entries = device.limits.max_cqe });
	move_to(&queue, IBV_QPS_ERR);
	leave_little_memory();
	/* Each is flushed at once, and together they need more than there is. */
	struct ibv_recv_wr receive = { 0 }, *bad;
	for (int posted = 0; posted < 1 << 18; posted++)
		CHECK_EQ(ibv_post_recv(queue.qp, &receive, &bad), 0);
	CHECK(is_readable(device.context->async_fd));
	expect_event(IBV_EVENT_CQ_ERR, queue.receive_cq);
}
