/* No write is lost, and none fails, while pages move. */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <time.h>

#include "pages.h"

enum { COUNT = 64, MOVES = 100, EDGE = 64 };

static uint8_t *bytes;
static atomic_bool is_over;

static volatile uint64_t *word(size_t page, size_t index)
{
	return (uint64_t *)(bytes + PAGES(page)) + index;
}

static void start(void)
{
	bytes = new_pages(COUNT);
	memset(bytes, 0, PAGES(COUNT));
}

/* The region covers the first and the last page only in part. */
static struct ibv_mr *expose_most(void)
{
	return expose(bytes + EDGE, PAGES(COUNT - 1));
}

static bool can_hold_kernel(void)
{
	int faults = syscall(SYS_userfaultfd, O_CLOEXEC);
	return (faults >= 0 && !close(faults)) || !access("/dev/userfaultfd", R_OK);
}

static void count_once(void)
{
	static uint64_t round;
	for (size_t page = 0; page < COUNT; page++)
		CHECK_EQ((*word(page, 0))++, round);
	round++;
}

static void *count_by_stores(void *unused)
{
	while (!is_over)
		count_once();
	return NULL;
}

static void *count_by_system_calls(void *unused)
{
	int ends[2];
	CHECK(!pipe(ends));
	for (uint64_t round = 1; !is_over; round++)
		for (size_t page = 0; page < COUNT; page++) {
			CHECK_EQ(*word(page, 1), round - 1);
			CHECK_EQ(write(ends[1], &round, sizeof round), sizeof round);
			CHECK_EQ(read(ends[0], (void *)word(page, 1), sizeof round), sizeof round);
		}
	return NULL;
}

static pthread_t writers[2];

static void start_writers(void)
{
	CHECK(!pthread_create(&writers[0], NULL, count_by_stores, NULL));
	CHECK(!pthread_create(&writers[1], NULL, count_by_system_calls, NULL));
	while (!*word(COUNT - 1, 0) || !*word(COUNT - 1, 1))
		usleep(100);
}

static void stop_writers(void)
{
	is_over = true;
	EACH(writer, writers)
		CHECK(!pthread_join(*writer, NULL));
}

/* One side is enough for these, and leaves the writers a core. */
CASE(race_with_threads_and_their_system_calls)
{
	if (IS_CLIENT)
		return;
	start();
	start_writers();
	for (int move = 0; move < MOVES; move++) {
		struct ibv_mr *mr = expose_most();
		CHECK_EQ(stored_bytes(), can_hold_kernel() ? PAGES(COUNT - 2) : 0);
		withdraw(mr);
	}
	stop_writers();
}

CASE(race_with_threads_that_started_after_the_registration)
{
	if (IS_CLIENT)
		return;
	start();
	struct ibv_mr *mrs[COUNT];
	for (size_t page = 0; page < COUNT; page++)
		mrs[page] = expose(bytes + PAGES(page), PAGE);
	CHECK_EQ(stored_bytes(), PAGES(COUNT));
	start_writers();
	EACH(mr, mrs)
		withdraw(*mr);
	stop_writers();
	CHECK(!stored_bytes() && !shared_bytes(bytes, PAGES(COUNT)));
	/* What is shared next must not show through. */
	expose(new_pages(COUNT), PAGES(COUNT));
	CHECK(!madvise(bytes, PAGES(COUNT), MADV_DONTNEED) && is_zero(bytes, PAGES(COUNT)));
}

static void move_there_and_back(void)
{
	struct ibv_mr *mr = expose_most();
	CHECK_EQ(stored_bytes(), PAGES(COUNT - 2));
	withdraw(mr);
}

static void count_on_signal(int number)
{
	count_once();
}

CASE(race_with_a_signal_handler)
{
	start();
	signal(SIGUSR1, count_on_signal);
	timer_t timer;
	CHECK(!timer_create(CLOCK_MONOTONIC, &(struct sigevent){ .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1 }, &timer));
	CHECK(!timer_settime(timer, 0, &(struct itimerspec){ { 0, 500000 }, { 0, 500000 } }, NULL));
	while (*word(0, 0) < MOVES)
		move_there_and_back();
	CHECK(!timer_delete(timer));
}

/* The client writes and reads through `mr` until the server has disturbed it often enough. */
static void race_with_peer(const struct ibv_mr *mr, void (*disturb)(void))
{
	struct queue queue = CONNECTED();
	struct remote target = { (uintptr_t)mr->addr, mr->rkey };
	swap(&target, sizeof target);
	if (IS_CLIENT) {
		for (uint64_t value = 1; !*word(1, 0); value++)
			write_and_read(&queue, target, value);
		return;
	}
	volatile uint64_t *value = mr->addr;
	for (int move = 0; move < MOVES; move++) {
		for (uint64_t seen = *value; *value == seen;)
			usleep(10);
		disturb();
	}
	/* Stops the client. */
	write_and_read(&queue, target, 1);
}

CASE(race_with_a_peer_that_copies_through_the_kernel)
{
	start();
	race_with_peer(expose((void *)word(1, 0), sizeof(uint64_t)), move_there_and_back);
}

static void fork_and_wait(void)
{
	pid_t child = fork();
	if (!child)
		_exit(0);
	expect_success(child);
	CHECK_EQ(stored_bytes(), PAGE);
}

CASE(race_of_forks_with_a_peer)
{
	start();
	race_with_peer(expose((void *)word(1, 0), PAGE), fork_and_wait);
}

CASE(race_of_a_fork_with_threads_gives_the_child_one_instant)
{
	if (IS_CLIENT)
		return;
	start();
	expose(bytes, PAGES(COUNT / 2));
	start_writers();
	for (int turn = 0; turn < 20; turn++) {
		pid_t child = fork();
		if (!child) {
			for (size_t page = 1; page < COUNT; page++)
				CHECK(*word(page - 1, 0) - *word(page, 0) <= 1 && *word(0, 0) - *word(page, 0) <= 1);
			memset(bytes, 0xff, PAGES(COUNT));
			_exit(0);
		}
		expect_success(child);
		CHECK_EQ(shared_bytes(bytes, PAGES(COUNT)), can_hold_kernel() ? PAGES(COUNT / 2) : 0);
	}
	stop_writers();
}
