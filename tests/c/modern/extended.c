/* The ibv_wr_* calls, atomic writes, extended CQs, parent domains and the GID table. */
#include <string.h>

#include "support/failure.h"
#include "support/mix.h"

enum {
	UD_OPS = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM,
	UC_OPS = UD_OPS | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM,
};

CASE(wr_calls_carry_every_rc_operation)
{
	struct queue queue = CONNECTED(.send_ops = MIX_OPS, .selective = true);
	struct region region = heap_region(MIX_REGION_LENGTH, FULL_ACCESS);
	run_mix(&queue, &region, 8, false);
}

CASE(wr_calls_carry_uc_and_ud)
{
	struct queue uc = CONNECTED(.type = IBV_QPT_UC, .send_ops = UC_OPS), ud = CONNECTED(.type = IBV_QPT_UD, .send_ops = UD_OPS);
	struct region region = heap_region(10000, FULL_ACCESS);
	run(&uc, &region, transfer(IBV_WR_RDMA_WRITE_WITH_IMM, 0, 0, 9000));
	run(&uc, &region, transfer(IBV_WR_SEND, 1, 0, 9000));
	run(&ud, &region, (struct request){ .opcode = IBV_WR_SEND_WITH_IMM, .local = SPAN(2, 900), .remote = SPAN(0, 1000) });
}

CASE(wr_calls_post_all_or_nothing)
{
	struct queue queue = CONNECTED(.send_ops = MIX_OPS);
	struct region region = heap_region(10000, FULL_ACCESS);
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(queue.qp);
	for (int aborted = 0; aborted < 2; aborted++) {
		ibv_wr_start(qp);
		qp->wr_flags = 0;
		ibv_wr_rdma_write(qp, region.peer.key, region.peer.address);
		ibv_wr_set_sge(qp, region.mr->lkey, (uintptr_t)region.bytes, 100);
		if (aborted) {
			ibv_wr_abort(qp);
		} else {
			ibv_wr_send(qp);
			ibv_wr_set_inline_data(qp, region.bytes, queue.capacity.max_inline_data + 1);
			CHECK(ibv_wr_complete(qp) != 0);
			ibv_wr_start(qp);
			ibv_wr_send(qp);
			ibv_wr_set_inline_data_list(qp, 2, (struct ibv_data_buf[]){ { region.bytes, 1 }, { region.bytes, SIZE_MAX } });
			CHECK_EQ(ibv_wr_complete(qp), EINVAL);
		}
		run(&queue, &region, transfer(IBV_WR_RDMA_WRITE, aborted, 5000, 100));
	}
}

CASE(atomic_write_stores_8_aligned_bytes)
{
	struct queue queue = CONNECTED(.send_ops = MIX_OPS | IBV_QP_EX_WITH_ATOMIC_WRITE);
	struct region region = heap_region(10000, FULL_ACCESS);
	struct request requests[] = { transfer(IBV_WR_RDMA_WRITE, 0, 0, 9000), transfer(IBV_WR_ATOMIC_WRITE, 9000, 8992, 8) };
	run_all(&queue, &region, requests, COUNT(requests));
	run_failing(&queue, &region, transfer(IBV_WR_ATOMIC_WRITE, 0, 4, 8), IBV_WC_REM_INV_REQ_ERR);
	queue = CONNECTED(.send_ops = IBV_QP_EX_WITH_ATOMIC_WRITE);
	run_failing(&queue, &region, transfer(IBV_WR_ATOMIC_WRITE, 0, 10000, 8), IBV_WC_REM_ACCESS_ERR);
	check_region(&region);
}

CASE(extended_cq_gives_every_field_and_rising_timestamps)
{
	struct ibv_cq_ex *cq = ibv_create_cq_ex(device.context, &(struct ibv_cq_init_attr_ex){
		.cqe = 8,
		.wc_flags = IBV_WC_STANDARD_FLAGS | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP,
	});
	CHECK(cq);
	struct queue queue = prepare_queue((struct queue_options){ 0 });
	queue.receive_cq = ibv_cq_ex_to_cq(cq);
	add_queue_pair(&queue);
	connect_queue(&queue, IBV_QPS_RTS);
	struct region region = heap_region(10000, FULL_ACCESS);
	struct ibv_poll_cq_attr no_options = { 0 };
	uint64_t earlier = 0;
	for (int id = 1; id < 4; id++) {
		struct request send = transfer(IBV_WR_SEND_WITH_IMM, id, 0, 3000 * id);
		send.id = id;
		model_request(&queue, &region, &send);
		if (IS_CLIENT) {
			CHECK_EQ(post_request(&queue, &region, &send), 0);
			expect_sent(&queue, &send);
			continue;
		}
		CHECK_EQ(ibv_start_poll(cq, &no_options), ENOENT);
		CHECK_EQ(post_receive(&queue, &region, &send), 0);
		while (ibv_start_poll(cq, &no_options) == ENOENT)
			;
		CHECK(cq->wr_id == send.id && cq->status == IBV_WC_SUCCESS && ibv_wc_read_opcode(cq) == IBV_WC_RECV);
		CHECK_EQ(ibv_wc_read_byte_len(cq), 3000 * id);
		CHECK_EQ(ibv_wc_read_wc_flags(cq), IBV_WC_WITH_IMM);
		CHECK_EQ(ibv_wc_read_imm_data(cq), immediate_of(&send));
		CHECK_EQ(ibv_wc_read_qp_num(cq), queue.qp->qp_num);
		CHECK(ibv_wc_read_completion_ts(cq) > earlier);
		earlier = ibv_wc_read_completion_ts(cq);
		CHECK_EQ(ibv_next_poll(cq), ENOENT);
		ibv_end_poll(cq);
		check_region(&region);
	}
}

CASE(parent_domain_shares_its_protection_domain)
{
	struct region region = heap_region(10000, FULL_ACCESS);
	struct ibv_td *thread_domain = ibv_alloc_td(device.context, &(struct ibv_td_init_attr){ 0 });
	CHECK(thread_domain);
	CHECK(device.pd = ibv_alloc_parent_domain(device.context, &(struct ibv_parent_domain_init_attr){ device.pd, thread_domain }));
	struct queue queue = CONNECTED();
	run(&queue, &region, transfer(IBV_WR_RDMA_WRITE, 0, 0, 10000));
}

CASE(gid_table_agrees_with_single_queries)
{
	struct ibv_gid_entry table[64], entry;
	ssize_t count = ibv_query_gid_table(device.context, table, COUNT(table), 0);
	CHECK(count > 0 && count <= device.port.gid_tbl_len);
	for (struct ibv_gid_entry *listed = table; listed < table + count; listed++) {
		union ibv_gid gid;
		CHECK_EQ(ibv_query_gid_ex(device.context, PORT_NUMBER, listed->gid_index, &entry, 0), 0);
		CHECK_EQ(ibv_query_gid(device.context, PORT_NUMBER, listed->gid_index, &gid), 0);
		CHECK(!memcmp(&entry, listed, sizeof entry) && !memcmp(&gid, &entry.gid, sizeof gid));
		CHECK(entry.gid_type == IBV_GID_TYPE_ROCE_V2 && entry.ndev_ifindex);
	}
	CHECK_EQ(ibv_query_gid_ex(device.context, PORT_NUMBER, device.port.gid_tbl_len, &entry, 0), EINVAL);
}
