/* What threads gain from separate queues, and what it costs to sleep between messages. */
#include <math.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "costs/line.h"
#include "measure.h"

enum { MESSAGES = 1000000, ROUND_TRIPS = 20000, WINDOW = 16 };

struct loop { struct queue from, to; struct region region; pthread_t thread; };

static void make_loop(struct loop *loop)
{
	loop->from = prepare_queue((struct queue_options){ .depth = 4 * WINDOW });
	loop->from.receive_cq = loop->from.send_cq;
	loop->to = loop->from;
	add_queue_pair(&loop->from);
	add_queue_pair(&loop->to);
	bring_up(&loop->from, endpoint_of(&loop->to), IBV_QPS_RTS);
	bring_up(&loop->to, endpoint_of(&loop->from), IBV_QPS_RTS);
	loop->region.bytes = lasting(4096);
	CHECK(loop->region.mr = ibv_reg_mr(device.pd, loop->region.bytes, 4096, FULL_ACCESS));
}

static void post_small_receive(const struct queue *queue, const struct region *region)
{
	struct ibv_sge sge = { (uintptr_t)region->bytes + 64, SMALL, region->mr->lkey };
	struct ibv_recv_wr *bad, receive = { .sg_list = &sge, .num_sge = 1 };
	CHECK(!ibv_post_recv(queue->qp, &receive, &bad));
}

static void *run_loop(void *argument)
{
	struct loop *loop = argument;
	for (int sent = 0; sent < MESSAGES; sent += WINDOW) {
		for (int index = 0; index < WINDOW; index++) {
			post_small_receive(&loop->to, &loop->region);
			post_signalled(loop->from.qp, &loop->region, IBV_WR_SEND, SMALL);
		}
		for (int completed = 0; completed < 2 * WINDOW;)
			completed += count_completions(loop->from.send_cq);
	}
	return NULL;
}

/* One thread makes all the objects. */
CASE(threads)
{
	struct loop loops[2] = { 0 };
	if (IS_CLIENT) {
		EACH(loop, loops)
			make_loop(loop);
		for (int count = 1; count <= 2; count++) {
			double start = now();
			for (int index = 0; index < count; index++)
				CHECK(!pthread_create(&loops[index].thread, NULL, run_loop, &loops[index]));
			for (int index = 0; index < count; index++)
				CHECK(!pthread_join(loops[index].thread, NULL));
			report(count == 1 ? "one" : "two", count * MESSAGES / (now() - start) / 1e6);
		}
	}
	meet();
}

static int watching(int fd)
{
	int set = epoll_create1(0);
	CHECK(!epoll_ctl(set, EPOLL_CTL_ADD, fd, &(struct epoll_event){ .events = EPOLLIN }));
	return set;
}

static void wait_in(int set)
{
	CHECK_EQ(epoll_wait(set, &(struct epoll_event){ 0 }, 1, -1), 1);
}

static void bare_ping_pong(void)
{
	int bells[2] = { eventfd(0, 0), eventfd(0, 0) };
	pid_t child = fork();
	int own = !child, set = watching(bells[own]);
	double start = now();
	for (int turn = 0; turn < 2 * ROUND_TRIPS; turn++) {
		if (turn % 2 == own) {
			CHECK(!eventfd_write(bells[!own], 1));
		} else {
			wait_in(set);
			CHECK(!eventfd_read(bells[own], &(eventfd_t){ 0 }));
		}
	}
	if (!child)
		_exit(0);
	report("eventfd", (now() - start) * 1e6 / (2 * ROUND_TRIPS));
	CHECK_EQ(waitpid(child, NULL, 0), child);
}

/* In microseconds, one way. Each side sleeps in an epoll set of its own. */
CASE(epoll)
{
	struct line line = open_line();
	struct queue *queue = &line.queue;
	int set = watching(queue->channel->fd);
	CHECK(!ibv_req_notify_cq(queue->receive_cq, false));
	meet();
	double start = now();
	for (int turn = 0; turn < 2 * ROUND_TRIPS; turn++) {
		if (turn % 2 == IS_SERVER) {
			post_signalled(queue->qp, &line.region, IBV_WR_SEND, SMALL);
			continue;
		}
		wait_in(set);
		struct ibv_cq *cq;
		CHECK(!ibv_get_cq_event(queue->channel, &cq, &(void *){ 0 }) && !ibv_req_notify_cq(cq, false));
		ibv_ack_cq_events(cq, 1);
		CHECK_EQ(count_completions(cq), 1);
		count_completions(queue->send_cq);
		post_small_receive(queue, &line.region);
	}
	report("verbs", (now() - start) * 1e6 / (2 * ROUND_TRIPS));
	meet();
	if (IS_CLIENT)
		bare_ping_pong();
	meet();
}

/* In microseconds, one way. perftest 4.5 has no such test. */
CASE(immediate)
{
	struct line line = open_line();
	enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE_WITH_IMM };
	double best[2] = { 1e9, 1e9 };
	for (int round = 0; round < 20; round++) {
		meet();
		double start = now();
		for (int turn = 0; turn < 2 * ROUND_TRIPS; turn++) {
			if (turn % 2 == IS_SERVER) {
				post_signalled(line.queue.qp, &line.region, opcodes[round % 2], SMALL);
				if (turn > 0)
					post_small_receive(&line.queue, &line.region);
				while (!count_completions(line.queue.send_cq))
					;
			} else {
				while (!count_completions(line.queue.receive_cq))
					;
			}
		}
		if (IS_CLIENT)
			post_small_receive(&line.queue, &line.region);
		best[round % 2] = fmin(best[round % 2], (now() - start) * 1e6 / (2 * ROUND_TRIPS));
	}
	report("send", best[0]);
	report("write", best[1]);
}
