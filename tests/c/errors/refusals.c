/* Calls that are refused at once, with the errno that Linux gives. */
#include <sys/mman.h>
#include <unistd.h>

#include "support/request.h"

CASE(refuses_to_register_memory_without_the_rights)
{
	size_t page = getpagesize();
	uint8_t *pages = mmap(NULL, 3 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK_REFUSED(ibv_reg_mr(device.pd, pages, page, IBV_ACCESS_REMOTE_WRITE), EINVAL);
	CHECK_REFUSED(ibv_reg_mr(device.pd, pages, page, IBV_ACCESS_REMOTE_ATOMIC), EINVAL);
	CHECK(!ibv_reg_mr(device.pd, pages, SIZE_MAX - page, 0));

	step("a read-only page");
	CHECK(!mprotect(pages + page, page, PROT_READ));
	CHECK_REFUSED(ibv_reg_mr(device.pd, pages, page + 1, IBV_ACCESS_LOCAL_WRITE), EFAULT);
	struct ibv_mr *readable = ibv_reg_mr(device.pd, pages, 3 * page, IBV_ACCESS_REMOTE_READ);
	CHECK(readable && !ibv_dereg_mr(readable));

	step("a page with no access");
	CHECK(!mprotect(pages + page, page, PROT_NONE));
	CHECK_REFUSED(ibv_reg_mr(device.pd, pages, 3 * page, 0), EFAULT);

	step("a hole");
	CHECK(!munmap(pages + page, page));
	CHECK_REFUSED(ibv_reg_mr(device.pd, pages, 3 * page, 0), EFAULT);
	CHECK_REFUSED(ibv_reg_mr(device.pd, pages + 2 * page - 1, 2, 0), EFAULT);
	CHECK_REFUSED(ibv_reg_mr(device.pd, NULL, page, 0), EFAULT);
	CHECK(ibv_reg_mr(device.pd, pages, page, FULL_ACCESS));
}

CASE(refuses_requests_when_a_queue_is_full)
{
	struct queue queue = CONNECTED(.depth = 5);
	struct region region = heap_region(100, FULL_ACCESS);
	if (IS_SERVER)
		return;
	/* The server has no receive, so no send finishes. */
	struct request send = transfer(IBV_WR_SEND, 0, 0, 8);
	for (uint32_t posted = 0; posted < queue.capacity.max_send_wr; posted++)
		CHECK_EQ(post_request(&queue, &region, &send), 0);
	CHECK_EQ(post_request(&queue, &region, &send), ENOMEM);
	for (uint32_t posted = 0; posted < queue.capacity.max_recv_wr; posted++)
		CHECK_EQ(post_receive(&queue, &region, &send), 0);
	CHECK_EQ(post_receive(&queue, &region, &send), ENOMEM);

	struct ibv_srq_init_attr shared = { .attr = { 5, 1 } };
	CHECK(queue.options.srq = ibv_create_srq(device.pd, &shared));
	for (uint32_t posted = 0; posted < shared.attr.max_wr; posted++)
		CHECK_EQ(post_receive(&queue, &region, &send), 0);
	CHECK_EQ(post_receive(&queue, &region, &send), ENOMEM);
}

CASE(refuses_a_list_from_its_first_bad_request)
{
	struct queue queue = CONNECTED();
	struct ibv_sge pieces[256] = { 0 };
	struct ibv_send_wr *refused, list[] = {
		{ .wr_id = 0, .opcode = IBV_WR_RDMA_WRITE, .next = &list[1] },
		{ .wr_id = 1, .opcode = IBV_WR_RDMA_WRITE, .next = &list[2], .sg_list = pieces, .num_sge = queue.capacity.max_send_sge + 1 },
		{ .wr_id = 2, .opcode = IBV_WR_RDMA_WRITE },
	};
	CHECK_EQ(ibv_post_send(queue.qp, list, &refused), EINVAL);
	CHECK(refused == &list[1]);
	expect_completion(queue.send_cq, 0, IBV_WC_SUCCESS);
	list[2].wr_id = 3;
	CHECK_EQ(ibv_post_send(queue.qp, &list[2], &refused), 0);
	expect_completion(queue.send_cq, 3, IBV_WC_SUCCESS);

	struct ibv_recv_wr *refused_receive, receive = { .sg_list = pieces, .num_sge = queue.capacity.max_recv_sge + 1 };
	CHECK_EQ(ibv_post_recv(queue.qp, &receive, &refused_receive), EINVAL);
	CHECK(refused_receive == &receive);
}

CASE(refuses_requests_that_a_queue_pair_cannot_carry)
{
	struct region region = heap_region(4096, FULL_ACCESS);
	struct queue rc = CONNECTED(), uc = CONNECTED(.type = IBV_QPT_UC), ud = CONNECTED(.type = IBV_QPT_UD);
	struct request too_long = transfer(IBV_WR_SEND, 0, 0, rc.capacity.max_inline_data + 1);
	too_long.flags = IBV_SEND_INLINE;
	struct request read = transfer(IBV_WR_RDMA_READ, 0, 0, 8), write = transfer(IBV_WR_RDMA_WRITE, 0, 0, 8);
	CHECK_EQ(post_request(&rc, &region, &too_long), EINVAL);
	CHECK_EQ(post_request(&uc, &region, &read), EINVAL);
	CHECK_EQ(post_request(&ud, &region, &write), EINVAL);
	run(&rc, &region, write);
}

static void expect_refused(struct queue *queue, struct ibv_qp_attr *attributes, int mask)
{
	enum ibv_qp_state before = state_of(queue);
	CHECK_EQ(ibv_modify_qp(queue->qp, attributes, mask), EINVAL);
	CHECK_EQ(state_of(queue), before);
}

CASE(refuses_transitions_that_skip_a_state_or_an_attribute)
{
	enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD };
	struct region region = heap_region(100, FULL_ACCESS);
	struct request send = transfer(IBV_WR_SEND, 0, 0, 8);
	EACH(type, types) {
		struct queue queue = create_queue((struct queue_options){ .type = *type });
		queue.peer = endpoint_of(&queue);
		struct ibv_qp_attr attributes;
		for (enum ibv_qp_state next = IBV_QPS_INIT; next <= IBV_QPS_RTS; next++) {
			step("type %d, towards state %d", *type, next);
			CHECK(*type == IBV_QPT_UD || post_request(&queue, &region, &send) == EINVAL);
			for (enum ibv_qp_state later = next + 1; later <= IBV_QPS_SQE; later++)
				expect_refused(&queue, &attributes, transition(&queue, later, &attributes));
			int mask = transition(&queue, next, &attributes);
			for (int attribute = IBV_QP_STATE << 1; attribute <= mask; attribute <<= 1)
				if (mask & attribute)
					expect_refused(&queue, &attributes, mask & ~attribute);
			expect_refused(&queue, &attributes, mask | (next == IBV_QPS_RTS ? IBV_QP_RQ_PSN : IBV_QP_SQ_PSN));
			move_to(&queue, next);
		}
		expect_refused(&queue, &attributes, transition(&queue, IBV_QPS_RTR, &attributes));
	}
}

CASE(refuses_objects_above_the_advertised_limits)
{
	struct queue queue = prepare_queue((struct queue_options){ 0 });
	uint32_t requests = device.limits.max_qp_wr, pieces = device.limits.max_sge;
	struct ibv_qp_init_attr setup = { .qp_type = IBV_QPT_RC, .send_cq = queue.send_cq, .recv_cq = queue.receive_cq };
	struct ibv_qp_cap too_large[] = {
		{ requests + 1, 1, 1, 1 }, { 1, requests + 1, 1, 1 }, { 1, 1, pieces + 1, 1 }, { 1, 1, 1, pieces + 1 }, { 1, 1, 1, 1, 1 << 20 },
	};
	EACH(capacity, too_large) {
		step("capacity %ld", capacity - too_large);
		setup.cap = *capacity;
		CHECK_REFUSED(ibv_create_qp(device.pd, &setup), EINVAL);
	}
	setup.cap = (struct ibv_qp_cap){ 1, 1, pieces, pieces };
	CHECK(ibv_create_qp(device.pd, &setup));
	struct queue reader = create_queue((struct queue_options){ 0 });
	struct ibv_qp_attr too_deep;
	reader.peer = endpoint_of(&reader);
	move_to(&reader, IBV_QPS_INIT);
	int mask = transition(&reader, IBV_QPS_RTR, &too_deep);
	too_deep.max_dest_rd_atomic = device.limits.max_qp_rd_atom + 1;
	expect_refused(&reader, &too_deep, mask);
	CHECK_REFUSED(ibv_create_cq(device.context, device.limits.max_cqe + 1, NULL, NULL, 0), EINVAL);
	CHECK_REFUSED(ibv_create_cq(device.context, 1, NULL, NULL, device.context->num_comp_vectors), EINVAL);
	struct ibv_srq_init_attr shared = { .attr = { device.limits.max_srq_wr + 1, 1 } };
	CHECK_REFUSED(ibv_create_srq(device.pd, &shared), EINVAL);
}

CASE(refuses_to_destroy_what_is_in_use)
{
	struct ibv_srq *srq = ibv_create_srq(device.pd, &(struct ibv_srq_init_attr){ .attr = { 1, 1 } });
	struct queue queue = create_queue((struct queue_options){ .srq = srq });
	CHECK_EQ(ibv_destroy_srq(srq), EBUSY);
	CHECK_EQ(ibv_destroy_cq(queue.send_cq), EBUSY);
	CHECK_EQ(ibv_destroy_comp_channel(queue.channel), EBUSY);
	destroy_queue(&queue);
	CHECK_EQ(ibv_dealloc_pd(device.pd), EBUSY);
	CHECK_EQ(ibv_destroy_srq(srq), 0);
	CHECK_EQ(ibv_dealloc_pd(device.pd), 0);
}
