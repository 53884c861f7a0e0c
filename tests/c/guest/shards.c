/* Queues that the device keeps apart, so that threads can use them at once, and what they still share. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>

#include "support/request.h"

enum { THREADS = 4, LENGTH = 3000, DEPTH = 8 };

static struct queue looped(struct queue queue)
{
	add_queue_pair(&queue);
	bring_up(&queue, endpoint_of(&queue), IBV_QPS_RTS);
	return queue;
}

static struct queue new_looped(void)
{
	return looped(prepare_queue((struct queue_options){ .depth = DEPTH }));
}

static int post_write(struct ibv_qp *qp, uint64_t id, const struct ibv_mr *from, void *to, uint32_t rkey)
{
	struct ibv_sge sge = { (uintptr_t)from->addr, LENGTH, from->lkey };
	struct ibv_send_wr *bad, write = {
		.wr_id = id, .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE, .wr.rdma = { (uintptr_t)to, rkey },
	};
	return ibv_post_send(qp, &write, &bad);
}

static struct ibv_mr *registered(void *bytes)
{
	struct ibv_mr *mr = ibv_reg_mr(device.pd, bytes, LENGTH, FULL_ACCESS);
	CHECK(mr);
	return mr;
}

CASE(a_queue_pair_may_join_the_completion_queues_of_two_others)
{
	struct queue one = new_looped(), other = new_looped(), both = one;
	both.send_cq = other.receive_cq;
	both.receive_cq = one.receive_cq;
	both = looped(both);
	struct queue third = other;
	third.send_cq = one.receive_cq;
	third.receive_cq = other.send_cq;
	third = looped(third);
	struct queue fourth = one;
	fourth.send_cq = one.receive_cq;
	fourth = looped(fourth);

	/* Two queue pairs complete on the first one's receive queue. One arming gives one event. */
	struct ibv_mr *mr = registered(lasting(LENGTH));
	CHECK_EQ(ibv_resize_cq(one.receive_cq, 4 * DEPTH), 0);
	struct ibv_qp *orders[][2] = { { third.qp, fourth.qp }, { fourth.qp, third.qp } };
	EACH(order, orders) {
		CHECK_EQ(ibv_req_notify_cq(one.receive_cq, false), 0);
		CHECK_EQ(post_write((*order)[0], 1, mr, mr->addr, mr->rkey), 0);
		expect_notification(&one);
		CHECK_EQ(expect_completion(one.receive_cq, 1, IBV_WC_SUCCESS).qp_num, (*order)[0]->qp_num);
		CHECK_EQ(post_write((*order)[1], 2, mr, mr->addr, mr->rkey), 0);
		CHECK_EQ(expect_completion(one.receive_cq, 2, IBV_WC_SUCCESS).qp_num, (*order)[1]->qp_num);
		CHECK(!is_readable(one.channel->fd));
	}
	CHECK_EQ(post_write(both.qp, 3, mr, mr->addr, mr->rkey), 0);
	expect_completion(other.receive_cq, 3, IBV_WC_SUCCESS);
	CHECK(!ibv_destroy_qp(one.qp) && !ibv_destroy_qp(both.qp) && !ibv_destroy_qp(fourth.qp));
	CHECK_EQ(ibv_destroy_cq(one.receive_cq), EBUSY);
	CHECK(!ibv_destroy_qp(third.qp) && !ibv_destroy_cq(one.receive_cq));
}

static struct {
	struct ibv_mr *source;
	uint8_t target[LENGTH];
	atomic_uint rkey;
	atomic_int landed, refused;
	atomic_bool is_over;
	/* Every thread completes some of its work here, and takes whatever it finds. */
	struct queue common;
	atomic_int posted, taken;
} storm;

static void take_common_completions(void)
{
	struct ibv_wc completion;
	int count = ibv_poll_cq(storm.common.send_cq, 1, &completion);
	CHECK(count == 0 || (count == 1 && completion.status == IBV_WC_SUCCESS));
	storm.taken += count;
}

static void *write_through_a_changing_key(void *unused)
{
	struct ibv_mr *own = registered(lasting(LENGTH));
	while (!storm.is_over) {
		struct queue queue = new_looped(), joined = queue;
		joined.send_cq = storm.common.send_cq;
		joined = looped(joined);
		for (struct ibv_wc completion = { 0 }; completion.status == IBV_WC_SUCCESS && !storm.is_over; sched_yield()) {
			CHECK_EQ(post_write(queue.qp, 0, storm.source, storm.target, storm.rkey), 0);
			while (!ibv_poll_cq(queue.send_cq, 1, &completion))
				take_common_completions();
			/* A queue pair that refuses its own write flushes it. */
			CHECK(completion.status == IBV_WC_SUCCESS || completion.status == IBV_WC_WR_FLUSH_ERR);
			*(completion.status == IBV_WC_SUCCESS ? &storm.landed : &storm.refused) += 1;
		}
		int posted = ++storm.posted;
		CHECK_EQ(post_write(joined.qp, 0, storm.source, own->addr, own->rkey), 0);
		for (; storm.taken < storm.posted; sched_yield())
			take_common_completions();
		CHECK(storm.taken >= posted && !memcmp(own->addr, storm.source->addr, LENGTH));
		memset(own->addr, 0, LENGTH);
		CHECK_EQ(ibv_destroy_qp(joined.qp), 0);
		destroy_queue(&queue);
	}
	return NULL;
}

CASE(threads_share_queues_and_regions_while_those_are_destroyed)
{
	static const uint8_t zeroes[LENGTH];
	skip_under_valgrind("it runs one thread at a time, too slowly for this");
	storm.source = registered(memset(lasting(LENGTH), 'x', LENGTH));
	storm.common = new_looped();
	pthread_t threads[THREADS];
	EACH(thread, threads)
		CHECK_EQ(pthread_create(thread, NULL, write_through_a_changing_key, NULL), 0);
	for (int round = 0; round < 40; round++) {
		struct ibv_mr *mr = registered(storm.target);
		storm.rkey = mr->rkey;
		for (int landed = storm.landed; storm.landed < landed + 2 * THREADS;)
			sched_yield();
		CHECK_EQ(ibv_dereg_mr(mr), 0);
		memset(storm.target, 0, LENGTH);
		for (int refused = storm.refused; storm.refused < refused + THREADS;)
			sched_yield();
		CHECK(!memcmp(storm.target, zeroes, LENGTH));
	}
	storm.is_over = true;
	EACH(thread, threads)
		CHECK_EQ(pthread_join(*thread, NULL), 0);
}
