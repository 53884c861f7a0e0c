#include <fcntl.h>
#include <poll.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "library.h"

static const char DESCRIPTORS[] = "/proc/self/fd", THREADS[] = "/proc/self/task";

static struct ibv_context *open_context(void)
{
	struct ibv_context *context = ibv_open_device(device.context->device);
	CHECK(context);
	return context;
}

CASE(listing_opens_nothing)
{
	CHECK_EQ(ibv_close_device(device.context), 0);
	int descriptors = entries_of(DESCRIPTORS), count = 0;
	struct ibv_device **devices = ibv_get_device_list(&count);
	CHECK(count == 1 && !devices[1] && !strcmp(ibv_get_device_name(devices[0]), "soft0"));
	CHECK_EQ(ibv_get_device_guid(devices[0]), device.limits.node_guid);
	CHECK_EQ(entries_of(DESCRIPTORS), descriptors);
	CHECK(device.context = ibv_open_device(devices[0]));
	ibv_free_device_list(devices);
	CHECK(entries_of(DESCRIPTORS) > descriptors);
}

CASE(contexts_share_the_device_but_not_objects)
{
	int threads = entries_of(THREADS);
	struct ibv_context *second = open_context();
	CHECK_EQ(entries_of(THREADS), threads);

	struct ibv_pd *pd = ibv_alloc_pd(second);
	CHECK_REFUSED(create_qp(pd, ibv_create_cq(device.context, 4, NULL, NULL, 0), IBV_QPT_RC), EINVAL);
	CHECK_EQ(ibv_close_device(device.context), 0);
	CHECK(create_qp(pd, ibv_create_cq(second, 4, NULL, NULL, 0), IBV_QPT_RC));
	CHECK_EQ(ibv_close_device(second), 0);
}

static struct ibv_xrcd *open_xrcd(struct ibv_context *context, int file)
{
	struct ibv_xrcd_init_attr attributes = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, file, O_CREAT };
	return ibv_open_xrcd(context, &attributes);
}

static struct ibv_qp *create_xrc_target(struct ibv_xrcd *xrcd)
{
	struct ibv_qp_init_attr_ex attributes = { .qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = xrcd };
	return ibv_create_qp_ex(xrcd->context, &attributes);
}

static void make_one_of_everything(struct ibv_context *context)
{
	static char memory[64];
	static const union ibv_gid GROUP = { { [10] = 0xff, 0xff, 239, 1, 2, 3 } };
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_cq *cq = ibv_create_cq(context, 4, NULL, NULL, 0);
	struct ibv_mr *mr = ibv_reg_mr(pd, memory, sizeof memory, 0);
	/* The region now depends on something younger than itself. */
	CHECK_EQ(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD, ibv_alloc_pd(context), NULL, 0, 0), 0);
	CHECK(ibv_alloc_mw(pd, IBV_MW_TYPE_2));
	CHECK(ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { 4, 1 } }));
	CHECK(create_xrc_target(open_xrcd(context, -1)));
	CHECK_EQ(ibv_attach_mcast(create_qp(pd, cq, IBV_QPT_UD), &GROUP, 0), 0);
}

CASE(closing_destroys_what_is_left)
{
	/* If queue pairs outlived their contexts, the device would run out of them. */
	for (int made = 0; made <= device.limits.max_qp;) {
		struct ibv_context *context = open_context();
		make_one_of_everything(context);
		struct ibv_pd *pd = ibv_alloc_pd(context);
		struct ibv_cq *cq = ibv_create_cq(context, 4, NULL, NULL, 0);
		for (int index = 0; index < device.limits.max_qp / 8; index++, made++)
			CHECK(create_qp(pd, cq, IBV_QPT_RC));
		CHECK_EQ(ibv_close_device(context), 0);
	}
}

static void *churn(void *unused)
{
	for (;;)
		CHECK_EQ(ibv_dealloc_pd(ibv_alloc_pd(device.context)), 0);
	return unused;
}

/* Exit handlers do this, and some forks come while the other thread holds a lock. */
CASE(forked_child_may_close_what_it_inherits)
{
	skip_under_valgrind("each child would lose what the other thread was just making");
	pthread_t thread;
	CHECK_EQ(pthread_create(&thread, NULL, churn, NULL), 0);
	for (int turn = 0, status; turn < 40; turn++) {
		pid_t child = fork();
		if (!child) {
			alarm(10);
			int refusal = ibv_dealloc_pd(device.pd);
			CHECK(!refusal || refusal == EACCES);
			_exit(ibv_close_device(device.context));
		}
		CHECK(waitpid(child, &status, 0) == child && status == 0);
	}
	CHECK_EQ(ibv_dealloc_pd(device.pd), 0);
}

/* A queue with no queue pair left, whose channel has one event to read. */
static struct ibv_cq *notified_queue(void)
{
	struct ibv_context *context = open_context();
	struct ibv_cq *cq = ibv_create_cq(context, 4, context, ibv_create_comp_channel(context), 0);
	struct ibv_qp *qp = create_qp(ibv_alloc_pd(context), cq, IBV_QPT_UD);
	struct ibv_qp_attr state = { .qp_state = IBV_QPS_INIT, .port_num = PORT_NUMBER };
	struct ibv_recv_wr *bad;
	CHECK_EQ(ibv_modify_qp(qp, &state, IBV_QP_STATE | IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_QKEY), 0);
	CHECK_EQ(ibv_post_recv(qp, &(struct ibv_recv_wr){ 0 }, &bad), 0);
	CHECK_EQ(ibv_req_notify_cq(cq, 0), 0);
	state.qp_state = IBV_QPS_ERR;
	CHECK_EQ(ibv_modify_qp(qp, &state, IBV_QP_STATE), 0);
	CHECK_EQ(poll(&(struct pollfd){ cq->channel->fd, POLLIN }, 1, -1), 1);
	CHECK_EQ(ibv_destroy_qp(qp), 0);
	return cq;
}

static void *destroy_queue(void *cq)
{
	CHECK_EQ(ibv_destroy_cq(cq), 0);
	return NULL;
}

CASE(destroying_waits_for_acknowledgement)
{
	struct ibv_cq *cq = notified_queue(), *notified;
	struct ibv_comp_channel *channel = cq->channel;
	void *user;
	CHECK_EQ(ibv_get_cq_event(channel, &notified, &user), 0);
	CHECK(notified == cq && user == cq->context);

	pthread_t destroyer;
	CHECK_EQ(pthread_create(&destroyer, NULL, destroy_queue, cq), 0);
	/* A slow machine can only make this pass more easily. */
	nanosleep(&(struct timespec){ .tv_nsec = 100 * 1000 * 1000 }, NULL);
	CHECK_EQ(pthread_tryjoin_np(destroyer, NULL), EBUSY);
	ibv_ack_cq_events(cq, 1);
	CHECK_EQ(pthread_join(destroyer, NULL), 0);
	CHECK(!ibv_destroy_comp_channel(channel) && !ibv_close_device(user));
}

CASE(destroying_withdraws_unread_events)
{
	struct ibv_cq *cq = notified_queue();
	struct ibv_comp_channel *channel = cq->channel;
	CHECK_EQ(ibv_destroy_comp_channel(channel), EBUSY);
	CHECK_EQ(ibv_destroy_cq(cq), 0);
	CHECK_EQ(poll(&(struct pollfd){ channel->fd, POLLIN }, 1, 0), 0);
	CHECK_EQ(ibv_close_device(channel->context), 0);
	CHECK_EQ(ibv_destroy_comp_channel(channel), 0);
}

CASE(xrc_queue_pair_lives_until_its_last_handle)
{
	int file = open("domain", O_CREAT | O_RDONLY, 0600);
	struct ibv_xrcd *first = open_xrcd(open_context(), file), *second = open_xrcd(open_context(), file);
	struct ibv_qp *made = create_xrc_target(first);
	struct ibv_qp_open_attr wanted = {
		.comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
		.qp_num = made->qp_num, .qp_type = IBV_QPT_XRC_RECV, .xrcd = open_xrcd(second->context, -1),
	};
	CHECK_REFUSED(ibv_open_qp(second->context, &wanted), EINVAL);
	wanted.xrcd = second;
	struct ibv_qp *opened = ibv_open_qp(second->context, &wanted);
	CHECK(opened);
	CHECK_EQ(ibv_close_xrcd(second), EBUSY);

	CHECK_EQ(ibv_close_device(first->context), 0);
	struct ibv_qp_attr state = { .qp_state = IBV_QPS_INIT, .port_num = PORT_NUMBER };
	CHECK_EQ(ibv_modify_qp(opened, &state, IBV_QP_STATE | IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS), 0);
	CHECK_EQ(ibv_destroy_qp(opened), 0);
	CHECK_REFUSED(ibv_open_qp(second->context, &wanted), EINVAL);
	struct ibv_context *context = second->context;
	CHECK(!ibv_close_xrcd(second) && !ibv_close_device(context));
}
