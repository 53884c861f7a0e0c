/* A child process shares no page with its parent. */
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <sys/syscall.h>

#include "pages.h"

enum { COUNT = 16 };

CASE(a_forked_child_has_its_own_copy_as_of_the_fork)
{
	struct queue queue = CONNECTED();
	uint8_t *bytes = new_pages(COUNT);
	struct ibv_mr *mr = expose(bytes, PAGES(COUNT));
	expose(bytes + PAGE, PAGE);
	int ends[2];
	CHECK(!pipe(ends));
	pid_t child = fork();
	if (!child) {
		CHECK(!close(ends[1]) && !read(ends[0], &(char){ 0 }, 1));
		CHECK(!shared_bytes(NULL, SIZE_MAX) && is_filled(bytes, PAGES(COUNT)));
		memset(bytes, 0xff, PAGES(COUNT));
		CHECK(!madvise(bytes, PAGE, MADV_DONTNEED) && is_zero(bytes, PAGE));
		exit(0);
	}
	CHECK_EQ(shared_bytes(bytes, PAGES(COUNT)), PAGES(COUNT));
	memset(bytes, 0, PAGES(COUNT));
	write_word(&queue, mr, bytes, 5);
	close(ends[1]);
	expect_success(child);
	CHECK(is_zero(bytes + 8, PAGES(COUNT) - 8));
}

static uint8_t *cached;
static struct ibv_mr *cache;

static void replace_cached_region(void)
{
	if (cache) {
		withdraw(cache);
		cache = expose(cached + PAGE, PAGE);
	}
}

/* Before the device's handlers, so it runs between them and the fork. */
__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(replace_cached_region, NULL, NULL);
}

CASE(a_forks_handler_may_change_registrations)
{
	cached = new_pages(2);
	cache = expose(cached, PAGE);
	pid_t child = fork();
	if (!child)
		_exit(!is_filled(cached, PAGES(2)));
	expect_success(child);
	CHECK(!shared_bytes(cached, PAGE) && shared_bytes(cached + PAGE, PAGE));
}

CASE(a_child_made_without_the_handlers_lacks_the_pages)
{
	uint8_t *bytes = new_pages(COUNT);
	expose(bytes, PAGES(COUNT));
	pid_t child = syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
	if (!child)
		_exit(!msync(bytes, PAGE, MS_ASYNC));
	expect_success(child);
}

CASE(programs_start_with_arguments_in_shared_pages)
{
	char *text = (char *)new_pages(COUNT);
	expose(text, PAGES(COUNT));
	char *arguments[] = { "/bin/sh", "-c", strcpy(text, "exit 0"), NULL };
	CHECK_EQ(system(text), 0);
	pid_t child;
	CHECK(!posix_spawn(&child, arguments[0], NULL, NULL, arguments, environ));
	expect_success(child);
	if (!(child = vfork()))
		_exit(execv(arguments[0], arguments));
	expect_success(child);
	CHECK_EQ(shared_bytes(text, PAGES(COUNT)), PAGES(COUNT));
}

CASE(a_write_to_a_dead_owners_pages_fails)
{
	struct queue queue = CONNECTED(.ack_timeout = 14, .fewer_retries = 6);
	struct region region = heap_region(PAGES(COUNT), FULL_ACCESS);
	struct request write = transfer(IBV_WR_RDMA_WRITE, 0, PAGES(2), 8);
	for (int turn = 0; turn < 10; turn++)
		run(&queue, &region, write);
	if (IS_SERVER)
		die();
	await_peer_exit();
	CHECK_EQ(post_request(&queue, &region, &write), 0);
	expect_completion(queue.send_cq, write.id, IBV_WC_RETRY_EXC_ERR);
	exit(0);
}
