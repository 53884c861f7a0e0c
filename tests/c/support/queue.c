#include "queue.h"

#include "case.h"
#include "region.h"

/* Sequence numbers wrap soon in every case. */
enum { DEFAULT_PSN = 0xffffe0, DEFAULT_DEPTH = 128, READ_DEPTH = 4, MOST_RETRIES = 7, RNR_TIMER_640_US = 12 };

struct queue prepare_queue(struct queue_options options)
{
	options.type = options.type ?: IBV_QPT_RC;
	options.mtu = options.mtu ?: device.port.active_mtu;
	options.psn = options.psn ?: DEFAULT_PSN;
	options.depth = options.depth ?: DEFAULT_DEPTH;
	options.receive_cq_entries = options.receive_cq_entries ?: 2 * options.depth;
	options.ack_timeout = options.ack_timeout ?: settings.ack_timeout;
	struct queue queue = { .options = options };
	CHECK(queue.channel = ibv_create_comp_channel(device.context));
	CHECK(queue.send_cq = ibv_create_cq(device.context, 2 * options.depth, NULL, NULL, 0));
	CHECK(queue.receive_cq = ibv_create_cq(device.context, options.receive_cq_entries, &device, queue.channel, 0));
	return queue;
}

void add_queue_pair(struct queue *queue)
{
	const struct queue_options *options = &queue->options;
	struct ibv_qp_init_attr_ex setup = {
		.qp_type = options->type,
		.send_cq = queue->send_cq,
		.recv_cq = queue->receive_cq,
		.srq = options->srq,
		.cap = { options->depth, options->depth, MAX_SPANS, MAX_SPANS, MAX_INLINE },
		.sq_sig_all = !options->selective,
		.comp_mask = IBV_QP_INIT_ATTR_PD | (options->send_ops ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
		.pd = device.pd,
		.send_ops_flags = options->send_ops,
	};
	CHECK(queue->qp = ibv_create_qp_ex(device.context, &setup));
	queue->capacity = setup.cap;
}

struct queue create_queue(struct queue_options options)
{
	struct queue queue = prepare_queue(options);
	add_queue_pair(&queue);
	return queue;
}

void destroy_queue(struct queue *queue)
{
	CHECK(!queue->path || !ibv_destroy_ah(queue->path));
	CHECK_EQ(ibv_destroy_qp(queue->qp), 0);
	CHECK_EQ(ibv_destroy_cq(queue->send_cq), 0);
	CHECK_EQ(ibv_destroy_cq(queue->receive_cq), 0);
	CHECK_EQ(ibv_destroy_comp_channel(queue->channel), 0);
}

struct endpoint endpoint_of(const struct queue *queue)
{
	return (struct endpoint){ device.gid, queue->qp->qp_num };
}

static int needed_attributes(enum ibv_qp_type type, enum ibv_qp_state state)
{
	bool datagrams = type == IBV_QPT_UD;
	bool responds = type == IBV_QPT_RC || type == IBV_QPT_XRC_RECV;
	bool retries = type == IBV_QPT_RC || type == IBV_QPT_XRC_SEND;
	switch (state) {
	case IBV_QPS_INIT:
		return IBV_QP_PKEY_INDEX | IBV_QP_PORT | (datagrams ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
	case IBV_QPS_RTR:
		return (datagrams ? 0 : IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN) |
		       (responds ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0);
	case IBV_QPS_RTS:
		return IBV_QP_SQ_PSN |
		       (retries ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC : 0);
	default:
		return 0;
	}
}

int transition(const struct queue *queue, enum ibv_qp_state state, struct ibv_qp_attr *attributes)
{
	const struct queue_options *options = &queue->options;
	*attributes = (struct ibv_qp_attr){
		.qp_state = state,
		.port_num = PORT_NUMBER,
		.qkey = QKEY,
		.qp_access_flags = FULL_ACCESS & ~options->denied,
		.ah_attr = path_to(queue->peer.gid),
		.path_mtu = options->mtu,
		.dest_qp_num = queue->peer.qpn,
		.rq_psn = options->psn,
		.sq_psn = options->psn + options->psn_error,
		.max_rd_atomic = READ_DEPTH,
		.max_dest_rd_atomic = READ_DEPTH,
		.min_rnr_timer = RNR_TIMER_640_US,
		.timeout = options->ack_timeout,
		.retry_cnt = MOST_RETRIES - options->fewer_retries,
		.rnr_retry = MOST_RETRIES - options->fewer_rnr_retries,
	};
	return IBV_QP_STATE | needed_attributes(options->type, state);
}

void move_to(struct queue *queue, enum ibv_qp_state state)
{
	struct ibv_qp_attr attributes;
	int mask = transition(queue, state, &attributes);
	CHECK_EQ(ibv_modify_qp(queue->qp, &attributes, mask), 0);
}

void bring_up(struct queue *queue, struct endpoint peer, enum ibv_qp_state state)
{
	queue->peer = peer;
	for (enum ibv_qp_state next = IBV_QPS_INIT; next <= state; next++)
		move_to(queue, next);
	struct ibv_ah_attr path = path_to(peer.gid);
	if (queue->options.type == IBV_QPT_UD)
		CHECK(queue->path = ibv_create_ah(device.pd, &path));
}

void connect_queue(struct queue *queue, enum ibv_qp_state state)
{
	struct endpoint endpoint = endpoint_of(queue);
	swap(&endpoint, sizeof endpoint);
	bring_up(queue, endpoint, state);
	meet();
}

struct queue connected(struct queue_options options)
{
	struct queue queue = create_queue(options);
	connect_queue(&queue, IBV_QPS_RTS);
	return queue;
}

enum ibv_qp_state state_of(const struct queue *queue)
{
	struct ibv_qp_attr attributes;
	CHECK_EQ(ibv_query_qp(queue->qp, &attributes, IBV_QP_STATE, &(struct ibv_qp_init_attr){ 0 }), 0);
	return attributes.qp_state;
}

struct ibv_wc expect_completion(struct ibv_cq *cq, uint64_t id, enum ibv_wc_status status)
{
	struct ibv_wc completion;
	int polled;
	while (!(polled = ibv_poll_cq(cq, 1, &completion)))
		;
	CHECK_EQ(polled, 1);
	if (completion.wr_id != id || completion.status != status)
		FAIL("request %lu ended with \"%s\"; expected request %lu with \"%s\"", completion.wr_id,
		     ibv_wc_status_str(completion.status), id, ibv_wc_status_str(status));
	return completion;
}

void expect_no_completion(struct ibv_cq *cq)
{
	struct ibv_wc completion;
	if (ibv_poll_cq(cq, 1, &completion))
		FAIL("request %lu ended with \"%s\" unexpectedly", completion.wr_id, ibv_wc_status_str(completion.status));
}

void expect_notification(const struct queue *queue)
{
	struct ibv_cq *cq;
	void *context;
	CHECK_EQ(ibv_get_cq_event(queue->channel, &cq, &context), 0);
	CHECK(cq == queue->receive_cq && context == &device);
	ibv_ack_cq_events(cq, 1);
}
