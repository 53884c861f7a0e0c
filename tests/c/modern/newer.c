/* Flush and device memory. rdma-core 44's headers lack the first. */
#include <string.h>

#include "support/failure.h"

enum { WITH_FLUSH = 1 << 11, ACCESS_FLUSH_GLOBAL = 1 << 8, WC_FLUSH = 8, GLOBAL = 1, RANGE = 0, WHOLE_REGION = 1 };

static struct ibv_wc flush(struct queue *queue, struct remote at, size_t length, int level, enum ibv_wc_status status)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(queue->qp);
	void (*wr_flush)(struct ibv_qp_ex *, uint32_t, uint64_t, size_t, uint8_t, uint8_t);
	/* The member that follows the last one of these headers. */
	memcpy(&wr_flush, (char *)qp + offsetof(struct ibv_qp_ex, wr_atomic_write) + sizeof wr_flush, sizeof wr_flush);
	ibv_wr_start(qp);
	qp->wr_id = 0, qp->wr_flags = IBV_SEND_SIGNALED;
	wr_flush(qp, at.key, at.address, length, GLOBAL, level);
	CHECK_EQ(ibv_wr_complete(qp), 0);
	return expect_completion(queue->send_cq, 0, status);
}

CASE(flush_needs_its_right)
{
	struct queue queue = CONNECTED(.send_ops = IS_CLIENT ? WITH_FLUSH | IBV_QP_EX_WITH_RDMA_WRITE : 0);
	struct ibv_qp_attr rights = { .qp_access_flags = FULL_ACCESS | ACCESS_FLUSH_GLOBAL };
	CHECK_EQ(ibv_modify_qp(queue.qp, &rights, IBV_QP_ACCESS_FLAGS), 0);
	struct region allowed = heap_region(10000, FULL_ACCESS | ACCESS_FLUSH_GLOBAL), plain = heap_region(10000, FULL_ACCESS);
	run(&queue, &allowed, transfer(IBV_WR_RDMA_WRITE, 0, 0, 9000));
	if (IS_CLIENT) {
		CHECK_EQ(flush(&queue, allowed.peer, 9000, RANGE, IBV_WC_SUCCESS).opcode, WC_FLUSH);
		flush(&queue, allowed.peer, 0, WHOLE_REGION, IBV_WC_SUCCESS);
	}
	run(&queue, &allowed, transfer(IBV_WR_RDMA_WRITE, 1, 0, 9000));
	if (IS_CLIENT)
		flush(&queue, plain.peer, 9000, RANGE, IBV_WC_REM_ACCESS_ERR);
	meet();
}

CASE(own_device_memory_takes_writes_from_offset_zero)
{
	struct ibv_device_attr_ex has;
	CHECK_EQ(ibv_query_device_ex(device.context, NULL, &has), 0);
	CHECK_REFUSED(ibv_alloc_dm(device.context, &(struct ibv_alloc_dm_attr){ .length = has.max_dm_size + 1 }), EINVAL);
	struct ibv_dm *dm = ibv_alloc_dm(device.context, &(struct ibv_alloc_dm_attr){ .length = 4096 });
	CHECK(dm);
	struct ibv_mr *mr = ibv_reg_dm_mr(device.pd, dm, 1024, 2048, FULL_ACCESS | IBV_ACCESS_ZERO_BASED);
	CHECK(mr);
	struct queue queue = CONNECTED();
	struct region region = heap_region(10000, FULL_ACCESS);
	advertise(&region, 0, mr->rkey);
	struct request write = transfer(IBV_WR_RDMA_WRITE, 0, 8, 2000);
	if (IS_CLIENT) {
		CHECK_EQ(post_request(&queue, &region, &write), 0);
		expect_sent(&queue, &write);
	}
	uint8_t sent[2000], held[2000];
	memcpy(sent, region.bytes, sizeof sent);
	meet();
	swap(sent, sizeof sent);
	CHECK_EQ(ibv_memcpy_from_dm(held, dm, 1032, sizeof held), 0);
	CHECK(IS_CLIENT || !memcmp(sent, held, sizeof held));
	CHECK(ibv_memcpy_to_dm(dm, 4092, held, 8));
	CHECK_EQ(ibv_free_dm(dm), EBUSY);
	CHECK(!ibv_dereg_mr(mr) && !ibv_free_dm(dm));
}
