/* Which memory moves. What does not must work as before. */
#include <linux/io_uring.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "pages.h"

enum { LENGTH = 256 << 10, WRITABLE = PROT_READ | PROT_WRITE };

static size_t shared_while_used(uint8_t *bytes, int access)
{
	CHECK(bytes != MAP_FAILED);
	struct queue queue = CONNECTED();
	struct ibv_mr *mr = ibv_reg_mr(device.pd, bytes, LENGTH, access);
	CHECK(mr);
	size_t shared = shared_bytes(bytes, LENGTH);
	write_word(&queue, mr, bytes + LENGTH / 2, 7);
	withdraw(mr);
	CHECK_EQ(shared_bytes(bytes, LENGTH), 0);
	return shared;
}

CASE(only_whole_pages_move)
{
	struct queue queue = CONNECTED();
	uint8_t *bytes = new_pages(4);
	struct ibv_mr *mr = expose(bytes + 1, PAGES(4) - 2);
	CHECK_EQ(shared_bytes(bytes, PAGES(4)), PAGES(2));
	CHECK_EQ(shared_bytes(bytes + PAGE, PAGES(2)), PAGES(2));
	CHECK(is_filled(bytes, PAGES(4)));
	size_t offsets[] = { 1, PAGE - 8, PAGE - 4, PAGE, PAGES(3) - 8, PAGES(3) - 7, PAGES(3), PAGES(4) - 9 };
	EACH(offset, offsets)
		write_word(&queue, mr, bytes + *offset, 0x0101010101010101 * (1 + offset - offsets));
}

CASE(static_storage_moves)
{
	static uint8_t storage[LENGTH];
	CHECK(shared_while_used(storage, FULL_ACCESS) >= LENGTH - PAGES(2));
}

static void *use_own_stack(void *unused)
{
	uint8_t stack[LENGTH];
	CHECK_EQ(shared_while_used(stack, FULL_ACCESS), 0);
	return NULL;
}

static void *use_other_stack(void *stack)
{
	CHECK_EQ(shared_while_used(stack, FULL_ACCESS), 0);
	return NULL;
}

static void in_thread(void *(*work)(void *), void *argument)
{
	pthread_t thread;
	CHECK(!pthread_create(&thread, NULL, work, argument) && !pthread_join(thread, NULL));
}

static void *lend_stack(void *unused)
{
	uint8_t stack[LENGTH];
	in_thread(use_other_stack, stack);
	return NULL;
}

CASE(stacks_stay)
{
	use_own_stack(NULL);
	lend_stack(NULL);
	in_thread(use_own_stack, NULL);
	in_thread(lend_stack, NULL);
}

CASE(files_and_shared_memory_stay)
{
	int file = memfd_create("other", MFD_CLOEXEC);
	CHECK(!ftruncate(file, LENGTH));
	CHECK_EQ(shared_while_used(mmap(NULL, LENGTH, WRITABLE, MAP_PRIVATE, file, 0), FULL_ACCESS), 0);
	CHECK_EQ(shared_while_used(mmap(NULL, LENGTH, WRITABLE, MAP_SHARED, file, 0), FULL_ACCESS), 0);
	CHECK_EQ(shared_while_used(mmap(NULL, LENGTH, WRITABLE, MAP_SHARED | MAP_ANONYMOUS, -1, 0), FULL_ACCESS), 0);
	/* Few machines set huge pages aside. */
	void *huge = mmap(NULL, LENGTH, WRITABLE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB, -1, 0);
	bool both_have_one = huge != MAP_FAILED;
	swap(&both_have_one, sizeof both_have_one);
	CHECK(!both_have_one || huge == MAP_FAILED || !shared_while_used(huge, FULL_ACCESS));
}

CASE(locked_on_demand_and_local_regions_stay)
{
	uint8_t *bytes = new_pages(LENGTH / PAGE);
	CHECK_EQ(shared_while_used(bytes, FULL_ACCESS | IBV_ACCESS_ON_DEMAND), 0);
	CHECK(!mlock(bytes, LENGTH));
	CHECK_EQ(shared_while_used(bytes, FULL_ACCESS), 0);
	CHECK(!munlock(bytes, LENGTH));
	CHECK_EQ(shared_while_used(bytes, FULL_ACCESS), LENGTH);
	CHECK(ibv_reg_mr(device.pd, bytes, LENGTH, IBV_ACCESS_LOCAL_WRITE));
	CHECK_EQ(shared_bytes(bytes, LENGTH), 0);
}

CASE(pages_that_io_uring_has_pinned_stay)
{
	struct iovec buffer = { new_pages(LENGTH / PAGE), LENGTH };
	int ring = syscall(SYS_io_uring_setup, 1, &(struct io_uring_params){ 0 });
	/* Many systems turn io_uring off. */
	bool is_pinned = ring >= 0 && !syscall(SYS_io_uring_register, ring, IORING_REGISTER_BUFFERS, &buffer, 1);
	CHECK_EQ(shared_while_used(buffer.iov_base, FULL_ACCESS), is_pinned ? 0 : LENGTH);
}

static void close_device(void)
{
	CHECK(!ibv_dealloc_pd(device.pd) && !ibv_close_device(device.context));
}

static void expect_no_sharing(void)
{
	open_device();
	CHECK_EQ(shared_while_used(new_pages(LENGTH / PAGE), FULL_ACCESS), 0);
}

CASE(a_checked_device_shares_nothing)
{
	close_device();
	setenv("SOFTRDMA_CHECK", "1", true);
	open_device();
	uint8_t *bytes = new_pages(4);
	struct ibv_mr *mr = expose(bytes, PAGES(4));
	CHECK_EQ(shared_bytes(bytes, PAGES(4)), 0);
	withdraw(mr);
	close_device();
}

CASE(without_userfaultfd_nothing_moves)
{
	close_device();
	forbid(SYS_userfaultfd);
	/* That file is another way to the same thing. */
	if (access("/dev/userfaultfd", R_OK))
		expect_no_sharing();
}

CASE(a_limit_on_file_sizes_raises_no_signal)
{
	close_device();
	CHECK(!setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 1 << 30, 1 << 30 }));
	expect_no_sharing();
}
