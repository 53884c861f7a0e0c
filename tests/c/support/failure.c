#include "failure.h"

void run_failing(const struct queue *queue, const struct region *region, struct request request, enum ibv_wc_status status)
{
	meet();
	if (IS_CLIENT) {
		CHECK_EQ(post_request(queue, region, &request), 0);
		CHECK_EQ(expect_completion(queue->send_cq, request.id, status).qp_num, queue->qp->qp_num);
		bool is_reliable = queue->options.type != IBV_QPT_UC && queue->options.type != IBV_QPT_UD;
		CHECK_EQ(state_of(queue), is_reliable ? IBV_QPS_ERR : IBV_QPS_SQE);
	}
	meet();
}

void expect_access_violation(struct region *region, struct request request)
{
	struct queue queue = CONNECTED();
	run_failing(&queue, region, request, IBV_WC_REM_ACCESS_ERR);
	if (IS_SERVER) {
		expect_event(IBV_EVENT_QP_ACCESS_ERR, queue.qp);
		CHECK_EQ(state_of(&queue), IBV_QPS_ERR);
	}
	/* A read may be sent as several requests, of which only a later one leaves the region. */
	struct span local = request.local.span[0], remote = request.remote.span[0];
	if (IS_CLIENT && request.opcode == IBV_WR_RDMA_READ && remote.offset > 0 && remote.offset < region->length)
		accept_bytes(region, local.offset, local.length);
	check_region(region);
	destroy_queue(&queue);
}
