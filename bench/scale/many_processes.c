/* Processes that share a host or a receiver. The client forks them, and each opens the device afresh. */
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "costs/line.h"
#include "measure.h"

enum { MEMBERS = 64, SENDERS = 8, ACK_TIMEOUT_67_MS = 14 };

static struct board {
	pthread_barrier_t barrier;
	pthread_mutex_t side_channel;
	struct endpoint endpoints[MEMBERS][MEMBERS];
	atomic_int verified, failed;
	long written[SENDERS];
} *board;

static void run_processes(int count, void (*work)(int))
{
	board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pthread_barrierattr_t for_barrier;
	pthread_mutexattr_t for_mutex;
	CHECK(!pthread_barrierattr_init(&for_barrier) && !pthread_mutexattr_init(&for_mutex));
	CHECK(!pthread_barrierattr_setpshared(&for_barrier, PTHREAD_PROCESS_SHARED));
	CHECK(!pthread_mutexattr_setpshared(&for_mutex, PTHREAD_PROCESS_SHARED));
	CHECK(!pthread_barrier_init(&board->barrier, &for_barrier, count));
	CHECK(!pthread_mutex_init(&board->side_channel, &for_mutex));
	for (int number = 0; number < count; number++) {
		pid_t child = fork();
		CHECK(child >= 0);
		if (!child) {
			prctl(PR_SET_PDEATHSIG, SIGKILL);
			open_device();
			work(number);
			pthread_barrier_wait(&board->barrier);
			_exit(0);
		}
	}
	for (int status; count--;)
		CHECK(wait(&status) > 0 && status == 0);
}

/* Sends its number to each of the others, on a queue pair for each. */
static void be_member(int me)
{
	static struct { uint64_t mine, theirs[MEMBERS]; } numbers;
	struct ibv_mr *mr = ibv_reg_mr(device.pd, &numbers, sizeof numbers, IBV_ACCESS_LOCAL_WRITE);
	struct queue queues[MEMBERS], shared = prepare_queue((struct queue_options){ .depth = MEMBERS, .ack_timeout = ACK_TIMEOUT_67_MS });
	CHECK(mr);
	numbers.mine = me + 1;
	for (int other = 0; other < MEMBERS; other++) {
		queues[other] = shared;
		add_queue_pair(&queues[other]);
		board->endpoints[me][other] = endpoint_of(&queues[other]);
	}
	pthread_barrier_wait(&board->barrier);
	for (int other = 0; other < MEMBERS; other++) {
		struct ibv_sge sge = { (uintptr_t)&numbers.theirs[other], sizeof numbers.mine, mr->lkey };
		struct ibv_recv_wr *bad, work = { .sg_list = &sge, .num_sge = 1 };
		bring_up(&queues[other], board->endpoints[other][me], IBV_QPS_RTS);
		CHECK_EQ(ibv_post_recv(queues[other].qp, &work, &bad), 0);
	}
	pthread_barrier_wait(&board->barrier);
	struct region source = { .bytes = (uint8_t *)&numbers.mine, .mr = mr };
	for (int step = 1; step < MEMBERS; step++)
		post_signalled(queues[(me + step) % MEMBERS].qp, &source, IBV_WR_SEND, sizeof numbers.mine);
	for (int left = 2 * (MEMBERS - 1); left;)
		left -= count_completions(shared.send_cq) + count_completions(shared.receive_cq);
	for (int other = 0; other < MEMBERS; other++)
		board->verified += numbers.theirs[other] == other + 1u;
}

CASE(mesh)
{
	if (IS_SERVER)
		return;
	double start = now();
	run_processes(MEMBERS, be_member);
	report("seconds", now() - start);
	report("missing", MEMBERS * (MEMBERS - 1) - board->verified);
}

static struct line connect_sender(void)
{
	return (struct line){ CONNECTED(.ack_timeout = ACK_TIMEOUT_67_MS), heap_region(2 * LARGE, FULL_ACCESS) };
}

static const double SENDING_TIME = 0.7;

static void be_sender(int me)
{
	pthread_mutex_lock(&board->side_channel);
	struct line line = connect_sender();
	pthread_mutex_unlock(&board->side_channel);
	pthread_barrier_wait(&board->barrier);
	double end = now() + SENDING_TIME;
	/* What is in flight at the end does not count, but must still succeed. */
	for (int in_flight = 0; in_flight || now() < end;) {
		for (; in_flight < LINE_DEPTH && now() < end; in_flight++)
			post_signalled(line.queue.qp, &line.region, IBV_WR_RDMA_WRITE, LARGE);
		struct ibv_wc completion;
		if (!ibv_poll_cq(line.queue.send_cq, 1, &completion))
			continue;
		if (completion.status != IBV_WC_SUCCESS) {
			board->failed++;
			return;
		}
		in_flight--;
		board->written[me] += now() < end;
	}
}

CASE(incast)
{
	if (IS_SERVER) {
		for (int sender = 0; sender < SENDERS; sender++)
			connect_sender();
		return;
	}
	run_processes(SENDERS, be_sender);
	double total = 0, least = INFINITY;
	EACH(written, board->written)
		total += *written, least = fmin(least, *written);
	report("failed", board->failed);
	report("least_share", least / (total / SENDERS));
	report("gigabits", total * LARGE * 8 / 1e9 / SENDING_TIME);
}
