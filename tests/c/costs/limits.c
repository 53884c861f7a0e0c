/* The costs that do not depend on the machine's speed. */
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
