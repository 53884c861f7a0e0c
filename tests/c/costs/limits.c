/* The costs that do not depend on the machine's speed. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "line.h"
#include "usage.h"

CASE(queue_pairs_take_little_memory_and_no_thread_or_descriptor)
{
	static struct crowd crowd;
	struct line line = open_line();
	ping_pong(&line, 1);
	struct usage before = usage_now();
	gather(&crowd, &line, CROWD);
	use_each(&crowd, &line);
	struct usage taken = usage_since(before);
	step("%ld bytes each", taken.resident_bytes / CROWD);
	CHECK(taken.resident_bytes > 0 && taken.resident_bytes / CROWD <= 16 << 10);
	CHECK_EQ(taken.threads, 0);
	CHECK_EQ(taken.descriptors, 0);
}

CASE(messages_take_no_heap)
{
	skip_under_valgrind("it replaces the malloc that counts");
	enum { EACH_KIND = 500 };
	long before = allocations_so_far(), requests;
	CHECK(ibv_alloc_pd(device.context) && allocations_so_far() > before);
	struct line line = open_line();
	long allocations = count_allocations(&line, EACH_KIND, &requests);
	step("%ld allocations in %ld requests", allocations, requests);
	/* A queue may still grow, when timing first lets it get longer. */
	CHECK(allocations < EACH_KIND / 10);
}

static long shared_kib(void)
{
	char line[200];
	long kib = -1;
	FILE *file = fopen("/proc/self/status", "re");
	CHECK(file);
	while (fgets(line, sizeof line, file))
		sscanf(line, "RssShmem: %ld", &kib);
	fclose(file);
	CHECK(kib >= 0);
	return kib;
}

/* The limit against hangs ends the wait. */
CASE(rings_give_their_memory_back_at_rest)
{
	struct line line = open_line();
	stream(&line, IBV_WR_SEND, LARGE, 100);
	meet();
	while (shared_kib() > 128)
		usleep(50000);
	stream(&line, IBV_WR_SEND, LARGE, 100);
}

CASE(peers_beyond_the_descriptor_limit_are_still_served)
{
	enum { PEERS = 40 };
	skip_under_valgrind("it cannot run so many processes in time");
	struct region region = heap_region(100, FULL_ACCESS);
	struct queue first = prepare_queue((struct queue_options){ .depth = PEERS, .ack_timeout = 18 });
	if (IS_SERVER)
		limit_descriptors(80);
	for (int peer = 0; peer < PEERS; peer++) {
		/* Each child takes the client's place for one connection, and then stays. */
		pid_t child = IS_CLIENT ? fork() : 0;
		if (child) {
			int status;
			CHECK(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
			continue;
		}
		struct queue queue = first;
		if (IS_CLIENT) {
			CHECK(!prctl(PR_SET_PDEATHSIG, SIGKILL));
			open_device();
			CHECK(region.mr = ibv_reg_mr(device.pd, region.bytes, region.length, FULL_ACCESS));
			queue = prepare_queue(first.options);
		}
		add_queue_pair(&queue);
		connect_queue(&queue, IBV_QPS_RTS);
		run(&queue, &region, transfer(IBV_WR_SEND, 0, 0, 0));
		if (IS_CLIENT)
			raise(SIGSTOP);
	}
	CHECK(open("/dev/null", O_RDONLY) >= 0);
	meet();
}
