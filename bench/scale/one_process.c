/* What many objects cost the process that holds them. */
#include <math.h>
#include <unistd.h>

#include "costs/line.h"
#include "costs/usage.h"
#include "measure.h"

enum { FEW = 1000, PAGE = 4096 };

static struct crowd crowd;

CASE(footprint)
{
	const double settling = 0.3, idling = 0.5;
	struct line line = open_line();
	ping_pong(&line, 1);
	struct usage before = usage_now();
	gather(&crowd, &line, CROWD);
	use_each(&crowd, &line);
	struct usage taken = usage_since(before);
	report("kib_each", taken.resident_bytes / 1024.0 / CROWD);
	report("threads", taken.threads);
	report("descriptors", taken.descriptors);

	usleep(settling * 1e6);
	double start = now(), used = seconds_on(CLOCK_PROCESS_CPUTIME_ID);
	usleep(idling * 1e6);
	report("idle_percent", 100 * (seconds_on(CLOCK_PROCESS_CPUTIME_ID) - used) / (now() - start));
}

CASE(allocations)
{
	struct line line = open_line();
	long requests, counts[2];
	counts[0] = counts[1] = count_allocations(&line, 1000, &requests);
	swap(counts, sizeof *counts);
	report("per_message", (double)(counts[0] + counts[1]) / requests);
}

struct speed { double round_trips, small, large; };

/* In messages a second: the best of some short turns, each of about the same length. */
static void raise_to_best(struct speed *best, const struct line *line)
{
	enum { TURNS = 4, ROUND_TRIPS = 300, SMALL_MESSAGES = 2000, LARGE_MESSAGES = 200 };
	for (int turn = 0; turn < TURNS; turn++) {
		double start = now();
		ping_pong(line, ROUND_TRIPS);
		best->round_trips = fmax(best->round_trips, ROUND_TRIPS / (now() - start));
		start = now();
		stream(line, IBV_WR_SEND, SMALL, SMALL_MESSAGES);
		best->small = fmax(best->small, SMALL_MESSAGES / (now() - start));
		start = now();
		stream(line, IBV_WR_RDMA_WRITE, LARGE, LARGE_MESSAGES);
		best->large = fmax(best->large, LARGE_MESSAGES / (now() - start));
	}
}

/* The two take turns, so that both meet the same placement of the cores. */
CASE(busy)
{
	struct line line = open_line();
	struct speed alone = { 0 }, crowded = { 0 };
	for (int turn = 0; turn < 2; turn++) {
		raise_to_best(&alone, &line);
		gather(&crowd, &line, CROWD);
		use_each(&crowd, &line);
		raise_to_best(&crowded, &line);
		disperse(&crowd);
	}
	report("round_trips_alone", alone.round_trips / 1e3);
	report("round_trips_crowded", crowded.round_trips / 1e3);
	report("small_alone", alone.small / 1e6);
	report("small_crowded", crowded.small / 1e6);
	report("large_alone", alone.large * LARGE * 8 / 1e9);
	report("large_crowded", crowded.large * LARGE * 8 / 1e9);
}

/* In microseconds for each object, from a fresh process. */
static void set_up(int count)
{
	static char pages[CROWD][PAGE] __attribute__((aligned(PAGE)));
	struct line line = open_line();
	double start = now();
	gather(&crowd, &line, count);
	report("queue_pair", (now() - start) * 1e6 / count);
	for (int index = 0; index < count; index++)
		pages[index][0] = 1;
	start = now();
	for (int index = 0; index < count; index++)
		CHECK(ibv_reg_mr(device.pd, pages[index], PAGE, FULL_ACCESS));
	report("region", (now() - start) * 1e6 / count);
}

CASE(set_up_few)
{
	set_up(FEW);
}

CASE(set_up_many)
{
	set_up(CROWD);
}
