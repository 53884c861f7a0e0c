/* The client copies by itself, which shows when the server is stopped. */
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>

#include "pages.h"

static struct queue queue;
static struct region region;
static uint64_t *words;
static pid_t server;

static void connect_and_map(void)
{
	forbid(SYS_process_vm_writev);
	forbid(SYS_process_vm_readv);
	queue = CONNECTED(.depth = 64);
	words = (void *)new_pages(1);
	region = (struct region){ .bytes = (void *)words, .mr = expose(words, PAGE) };
	advertise(&region, (uintptr_t)words, region.mr->rkey);
	/* The owner's directory comes soon after the first request. */
	for (bool is_mapped = false; !is_mapped;) {
		write_word(&queue, region.mr, words, 1);
		bool told = is_mapped = shared_bytes(NULL, SIZE_MAX) > PAGE;
		swap(&told, sizeof told);
		is_mapped |= told;
	}
	server = getpid();
	swap(&server, sizeof server);
}

static void stop_server(void)
{
	char path[32], state = 0;
	snprintf(path, sizeof path, "/proc/%d/stat", server);
	CHECK(!kill(server, SIGSTOP));
	while (state != 'T') {
		FILE *status = fopen(path, "re");
		CHECK(status && fscanf(status, "%*d %*s %c", &state) == 1);
		fclose(status);
	}
}

CASE(a_peer_copies_with_no_help_from_the_kernel_or_the_owner)
{
	/* More than one note can count, and fewer than fill the ring with a note each. */
	enum { TURNS = 20000, STOPPED_TURNS = 1000 };
	connect_and_map();
	if (IS_CLIENT) {
		stop_server();
		struct request write = transfer(IBV_WR_RDMA_WRITE, 0, 0, 8);
		for (words[0] = 1; words[0] <= TURNS; words[0]++) {
			CHECK_EQ(post_request(&queue, &region, &write), 0);
			expect_sent(&queue, &write);
			CHECK(words[0] != STOPPED_TURNS || !kill(server, SIGCONT));
		}
	}
	meet();
	CHECK(IS_CLIENT || words[0] == TURNS);
	/* The responder has kept count of the PSNs. */
	struct region other = heap_region(PAGE, FULL_ACCESS);
	run(&queue, &other, transfer(IBV_WR_SEND, 0, 0, 100));
}

CASE(a_stream_that_starts_on_the_ring_leaves_it)
{
	enum { WRITES = 32, EARLY = 1, LATE };
	connect_and_map();
	if (IS_CLIENT) {
		stop_server();
		struct request atomic = transfer(IBV_WR_ATOMIC_FETCH_AND_ADD, 8, 0, 8), write;
		CHECK_EQ(post_request(&queue, &region, &atomic), 0);
		words[0] = EARLY;
		for (int index = 1; index <= WRITES; index++) {
			write = transfer(IBV_WR_RDMA_WRITE, 0, 8 * index, 8);
			CHECK_EQ(post_request(&queue, &region, &write), 0);
		}
		/* Only a write that has not gone into the ring can carry this. */
		words[0] = LATE;
		CHECK(!kill(server, SIGCONT));
		expect_sent(&queue, &atomic);
		for (int index = 1; index <= WRITES; index++)
			expect_sent(&queue, &write);
	}
	meet();
	CHECK(IS_CLIENT || words[WRITES] == LATE);
}
