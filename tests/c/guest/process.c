/* The library leaves its process as it found it: descriptors, signals, CPU and forks. */
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/request.h"

enum { LENGTH = 20000, MOST_DESCRIPTORS = 256 };

static void use(const struct queue *queue, struct region *region)
{
	static int turn;
	turn++;
	struct request requests[] = { transfer(IBV_WR_SEND, turn, 0, 9000), transfer(IBV_WR_RDMA_READ, 10000, 10000 + turn, 9000) };
	run_all(queue, region, requests, COUNT(requests));
}

static int open_sockets(void)
{
	int count = 0;
	struct stat status;
	for (int fd = STDERR_FILENO + 1; fd < MOST_DESCRIPTORS; fd++)
		count += !fstat(fd, &status) && S_ISSOCK(status.st_mode);
	return count;
}

static void expect_success(pid_t child)
{
	int status;
	CHECK_EQ(waitpid(child, &status, 0), child);
	CHECK_EQ(status, 0);
}

CASE(forked_child_drops_the_sockets_and_opens_the_device_afresh)
{
	struct queue queue = CONNECTED();
	struct region region = heap_region(LENGTH, FULL_ACCESS);
	use(&queue, &region);
	pid_t child = fork();
	if (!child) {
		allow_seconds(20);
		/* What is left is the test's own: the connection, and the server's listener. */
		CHECK_EQ(open_sockets(), IS_SERVER ? 2 : 1);
		CHECK_EQ(ibv_get_cq_event(queue.channel, &(struct ibv_cq *){ 0 }, &(void *){ 0 }), -1);
		CHECK_EQ(errno, EACCES);
		CHECK_EQ(ibv_get_async_event(device.context, &(struct ibv_async_event){ 0 }), -1);
		CHECK_EQ(errno, EACCES);
		open_device();
		struct queue fresh = CONNECTED();
		CHECK(fresh.qp->qp_num != queue.qp->qp_num);
		region = heap_region(LENGTH, FULL_ACCESS);
		use(&fresh, &region);
		exit(0);
	}
	expect_success(child);
	use(&queue, &region);
}

CASE(forks_during_transfers_disturb_nothing)
{
	CHECK_EQ(ibv_fork_init(), 0);
	struct queue queue = CONNECTED();
	struct region region = heap_region(LENGTH, FULL_ACCESS);
	for (int turn = 0; turn < 30; turn++) {
		struct request write = transfer(IBV_WR_RDMA_WRITE, turn, 0, 10000);
		model_request(&queue, &region, &write);
		CHECK(IS_SERVER || !post_request(&queue, &region, &write));
		pid_t child = fork();
		if (!child)
			exit(0);
		if (IS_CLIENT)
			expect_sent(&queue, &write);
		meet();
		check_region(&region);
		expect_success(child);
		meet();
	}
}

CASE(descriptors_close_on_exec)
{
	struct queue queue = CONNECTED();
	struct region region = heap_region(LENGTH, FULL_ACCESS);
	use(&queue, &region);
	for (int fd = STDERR_FILENO + 1; fd < MOST_DESCRIPTORS; fd++) {
		step("descriptor %d", fd);
		CHECK(fcntl(fd, F_GETFD) != 0);
	}
}

static void close_device(void)
{
	CHECK_EQ(ibv_dealloc_pd(device.pd), 0);
	CHECK_EQ(ibv_close_device(device.context), 0);
}

CASE(reopening_leaks_no_descriptor_or_thread)
{
	int descriptors = 0, threads = 0;
	for (int turn = 0; turn < 10; turn++) {
		struct queue queue = CONNECTED();
		struct region region = heap_region(LENGTH, FULL_ACCESS);
		use(&queue, &region);
		destroy_queue(&queue);
		CHECK_EQ(ibv_dereg_mr(region.mr), 0);
		close_device();
		descriptors = descriptors ?: entries_of("/proc/self/fd");
		threads = threads ?: entries_of("/proc/self/task");
		/* A thread that has been joined stays listed for a moment. */
		step("turn %d: %d descriptors and %d threads at first", turn, descriptors, threads);
		while (entries_of("/proc/self/fd") > descriptors || entries_of("/proc/self/task") > threads)
			usleep(1000);
		meet();
		open_device();
	}
}

/* A thread that had not blocked the signal would take it, and that would end the process. */
CASE(signals_are_left_to_the_program)
{
	struct queue queue = CONNECTED();
	struct region region = heap_region(LENGTH, FULL_ACCESS);
	use(&queue, &region);
	int signals[] = { SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGRTMIN };
	EACH(number, signals) {
		sigset_t set, before;
		sigemptyset(&set);
		sigaddset(&set, *number);
		CHECK(!pthread_sigmask(SIG_BLOCK, &set, &before) && !sigismember(&before, *number));
		CHECK(!kill(getpid(), *number));
		use(&queue, &region);
		CHECK_EQ(sigwaitinfo(&set, NULL), *number);
	}
}

static long microseconds_used(const struct rusage *usage)
{
	return (usage->ru_utime.tv_sec + usage->ru_stime.tv_sec) * 1000000 + usage->ru_utime.tv_usec + usage->ru_stime.tv_usec;
}

CASE(idle_connections_use_no_cpu)
{
	struct queue queue = CONNECTED(.ack_timeout = 14);
	struct region region = heap_region(LENGTH, FULL_ACCESS);
	use(&queue, &region);
	/* Lets the last timers run out. */
	usleep(300000);
	struct rusage before, after;
	getrusage(RUSAGE_SELF, &before);
	usleep(500000);
	getrusage(RUSAGE_SELF, &after);
	long wake_ups = after.ru_nvcsw - before.ru_nvcsw, used = microseconds_used(&after) - microseconds_used(&before);
	step("%ld wake-ups, %ld us of CPU", wake_ups, used);
	CHECK(wake_ups <= 4 && used < 50000);
	use(&queue, &region);
}

/* Sandboxes do this. The kernel then refuses to poll several descriptors. */
CASE(a_low_limit_on_descriptors_makes_nothing_spin)
{
	struct queue queue = CONNECTED();
	struct region region = heap_region(LENGTH, FULL_ACCESS);
	use(&queue, &region);
	limit_descriptors(1);
	use(&queue, &region);
	struct rusage before, after;
	getrusage(RUSAGE_SELF, &before);
	usleep(200000);
	getrusage(RUSAGE_SELF, &after);
	CHECK(microseconds_used(&after) - microseconds_used(&before) < 50000);
	run(&queue, &region, transfer(IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 0, 8));
}
