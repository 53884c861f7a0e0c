#include "line.h"

#include "usage.h"

enum { BATCH = 16 };

void post_signalled(struct ibv_qp *qp, const struct region *region, enum ibv_wr_opcode opcode, uint32_t length)
{
	struct ibv_sge sge = { (uintptr_t)region->bytes, length, region->mr->lkey };
	struct ibv_send_wr *bad, work = { .sg_list = &sge, .num_sge = 1, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED };
	uint64_t target = region->peer.address + LARGE;
	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		work.wr.atomic.remote_addr = target, work.wr.atomic.rkey = region->peer.key;
	else
		work.wr.rdma.remote_addr = target, work.wr.rdma.rkey = region->peer.key;
	CHECK_EQ(ibv_post_send(qp, &work, &bad), 0);
}

int count_completions(struct ibv_cq *cq)
{
	struct ibv_wc completions[BATCH];
	int count = ibv_poll_cq(cq, BATCH, completions);
	CHECK(count >= 0);
	for (int index = 0; index < count; index++)
		CHECK_EQ(completions[index].status, IBV_WC_SUCCESS);
	return count;
}

static void post_receives(const struct line *line, int count)
{
	struct ibv_sge sge = { (uintptr_t)line->region.bytes + LARGE, LARGE, line->region.mr->lkey };
	struct ibv_recv_wr *bad, work = { .sg_list = &sge, .num_sge = 1 };
	while (count--)
		CHECK_EQ(ibv_post_recv(line->queue.qp, &work, &bad), 0);
}

static void receive(const struct line *line, int count)
{
	while (count > 0) {
		int received = count_completions(line->queue.receive_cq);
		post_receives(line, received);
		count -= received;
	}
}

struct line open_line(void)
{
	struct line line = { CONNECTED(.depth = 2 * LINE_DEPTH), heap_region(2 * LARGE, FULL_ACCESS) };
	post_receives(&line, 2 * LINE_DEPTH);
	meet();
	return line;
}

static void transmit(const struct line *line, enum ibv_wr_opcode opcode, uint32_t length, int count)
{
	for (int posted = 0, done = 0; done < count; done += count_completions(line->queue.send_cq))
		for (; posted < count && posted < done + LINE_DEPTH; posted++)
			post_signalled(line->queue.qp, &line->region, opcode, length);
}

void stream(const struct line *line, enum ibv_wr_opcode opcode, uint32_t length, int count)
{
	bool takes_receives = opcode == IBV_WR_SEND;
	if (IS_SERVER) {
		receive(line, takes_receives ? count : 1);
	} else {
		transmit(line, opcode, length, count);
		/* This tells the server that it may stop polling. */
		transmit(line, IBV_WR_SEND, 0, !takes_receives);
	}
	meet();
}

void ping_pong(const struct line *line, int count)
{
	for (int turn = settings.role; turn < 2 * count + (int)settings.role; turn++) {
		if (turn % 2)
			receive(line, 1);
		else
			transmit(line, IBV_WR_SEND, SMALL, 1);
	}
}

static long send_every_kind(const struct line *line, int count)
{
	static const struct { enum ibv_wr_opcode opcode; uint32_t length; } kinds[] = {
		{ IBV_WR_SEND, SMALL },	     { IBV_WR_SEND, LARGE },	  { IBV_WR_RDMA_WRITE, SMALL },
		{ IBV_WR_RDMA_WRITE, LARGE }, { IBV_WR_RDMA_READ, SMALL }, { IBV_WR_RDMA_READ, LARGE },
		{ IBV_WR_ATOMIC_FETCH_AND_ADD, SMALL },
	};
	EACH(kind, kinds)
		stream(line, kind->opcode, kind->length, count);
	ping_pong(line, count);
	return (COUNT(kinds) + 2) * count;
}

long count_allocations(const struct line *line, int count, long *requests)
{
	send_every_kind(line, count);
	long before = allocations_so_far();
	*requests = send_every_kind(line, count);
	return allocations_so_far() - before;
}

void gather(struct crowd *crowd, const struct line *line, int count)
{
	enum { NUMBERS_AT_ONCE = 1000 };
	struct queue member = line->queue;
	member.options.depth = 1;
	for (crowd->count = 0; crowd->count < count; crowd->count += NUMBERS_AT_ONCE) {
		struct ibv_qp **qps = crowd->qp + crowd->count;
		uint32_t numbers[NUMBERS_AT_ONCE];
		for (int index = 0; index < NUMBERS_AT_ONCE; index++) {
			add_queue_pair(&member);
			qps[index] = member.qp;
			numbers[index] = member.qp->qp_num;
		}
		swap(numbers, sizeof numbers);
		for (int index = 0; index < NUMBERS_AT_ONCE; index++) {
			member.qp = qps[index];
			bring_up(&member, (struct endpoint){ line->queue.peer.gid, numbers[index] }, IBV_QPS_RTS);
		}
	}
	CHECK_EQ(crowd->count, count);
	meet();
}

void use_each(const struct crowd *crowd, const struct line *line)
{
	for (int posted = 0, done = 0; done < crowd->count; done += count_completions(line->queue.send_cq))
		for (; posted < crowd->count && posted < done + LINE_DEPTH; posted++)
			post_signalled(crowd->qp[posted], &line->region, IBV_WR_RDMA_WRITE, SMALL);
	meet();
}

void disperse(struct crowd *crowd)
{
	while (crowd->count)
		CHECK_EQ(ibv_destroy_qp(crowd->qp[--crowd->count]), 0);
	meet();
}
