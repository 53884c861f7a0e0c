/* The server gives registered memory back, and the client goes on using it. */
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <unistd.h>

#include "support/request.h"

enum { PAGE = 4096, LENGTH = 64 * PAGE, HALF = LENGTH / 2, OLD = 0x11, NEW = 0x22, DECOY = 0xdd, OPEN = PROT_READ | PROT_WRITE };

static struct queue queue;
/* The server's is under test. */
static uint8_t *bytes;
static struct ibv_mr *mr;
static struct remote peer;

static uint8_t *map(void *at, size_t length, int flags, int file)
{
	uint8_t *pages = mmap(at, length, OPEN, flags | (file < 0 ? MAP_ANONYMOUS : 0), file, 0);
	CHECK(pages != MAP_FAILED);
	return pages;
}

static void check_bytes(const uint8_t *start, size_t length, int value)
{
	for (size_t offset = 0; offset < length; offset++)
		if (start[offset] != value)
			FAIL("byte %zu is %#x, not %#x", offset, start[offset], value);
}

/* Between the same offset on both sides. */
static enum ibv_wc_status request(enum ibv_wr_opcode opcode, size_t offset, uint32_t length)
{
	struct ibv_sge sge = { (uintptr_t)mr->addr + offset, length, mr->lkey };
	struct ibv_send_wr *bad, wr = { .sg_list = &sge, .num_sge = 1, .opcode = opcode, .wr.rdma = { peer.address + offset, peer.key } };
	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		wr.wr.atomic = (__typeof__(wr.wr.atomic)){ .remote_addr = peer.address + offset, .rkey = peer.key };
	CHECK_EQ(ibv_post_send(queue.qp, &wr, &bad), 0);
	struct ibv_wc completion;
	while (!ibv_poll_cq(queue.send_cq, 1, &completion))
		;
	return completion.status;
}

static void offer_with(uint8_t *memory, int access)
{
	bytes = memset(memory, OLD, LENGTH);
	CHECK(mr = ibv_reg_mr(device.pd, bytes, LENGTH, access));
	peer = (struct remote){ (uintptr_t)bytes, mr->rkey };
	swap(&peer, sizeof peer);
	queue = CONNECTED();
	/* The second opens the direct path. */
	for (int turn = 0; IS_CLIENT && turn < 2; turn++)
		CHECK_EQ(request(IBV_WR_RDMA_WRITE, 0, LENGTH), 0);
	meet();
}

static void offer(uint8_t *memory)
{
	offer_with(memory, FULL_ACCESS);
}

static void message_from(enum role sender)
{
	struct ibv_recv_wr *bad, wr = { .sg_list = &(struct ibv_sge){ (uintptr_t)mr->addr, LENGTH, mr->lkey }, .num_sge = 1 };
	CHECK(settings.role == sender || !ibv_post_recv(queue.qp, &wr, &bad));
	meet();
	if (settings.role == sender)
		CHECK_EQ(request(IBV_WR_SEND, 0, LENGTH), 0);
	else
		expect_completion(queue.receive_cq, 0, IBV_WC_SUCCESS);
}

/* Every operation must find the old pages, which end up full of NEW. */
static void use_old_pages(void)
{
	meet();
	if (IS_CLIENT) {
		memset(bytes, 0, LENGTH);
		CHECK_EQ(request(IBV_WR_RDMA_READ, 0, LENGTH), 0);
		check_bytes(bytes, LENGTH, OLD);
		memset(bytes, 1, LENGTH);
		CHECK_EQ(request(IBV_WR_RDMA_WRITE, 0, LENGTH), 0);
		memset(bytes, 0, LENGTH);
		CHECK_EQ(request(IBV_WR_ATOMIC_FETCH_AND_ADD, HALF, 8), 0);
		check_bytes(bytes + HALF, 8, 1);
	}
	message_from(SERVER);
	if (IS_CLIENT) {
		check_bytes(bytes, LENGTH, 1);
		memset(bytes, NEW, LENGTH);
	}
	message_from(CLIENT);
	meet();
}

/* Each operation, on a connection of its own, may end in any way that leaves the server whole. */
static void use_lost_pages(void)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD };
	EACH(opcode, opcodes) {
		meet();
		if (IS_CLIENT) {
			memset(bytes, NEW, LENGTH);
			enum ibv_wc_status status = request(*opcode, HALF, *opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? 8 : HALF);
			CHECK(status == IBV_WC_SUCCESS || status == IBV_WC_REM_ACCESS_ERR);
			CHECK(!memchr(bytes, DECOY, LENGTH));
		}
		meet();
		queue = CONNECTED();
	}
}

/* Whole pages of what was given back get a new owner. */
static uint8_t *decoy_at(uint8_t *start, size_t length)
{
	uint8_t *first = (uint8_t *)(((uintptr_t)start + PAGE - 1) & -PAGE);
	return memset(map(first, length, MAP_PRIVATE | MAP_FIXED_NOREPLACE, -1), DECOY, length);
}

static void use_beside_decoy(uint8_t *start, size_t length)
{
	uint8_t *decoy = IS_SERVER ? decoy_at(start, length) : NULL;
	use_old_pages();
	if (decoy)
		check_bytes(decoy, length, DECOY);
}

/* So far from the others that no new mapping lands where the decoy is to go. */
static uint8_t *low_pages(int flags, int file)
{
	return map((void *)(1ul << 36), LENGTH, flags | MAP_FIXED_NOREPLACE, file);
}

CASE(linux_memory_that_is_unmapped)
{
	offer(low_pages(MAP_PRIVATE, -1));
	CHECK(IS_CLIENT || !munmap(bytes, LENGTH));
	use_beside_decoy(bytes, LENGTH);
}

CASE(linux_memory_of_two_mappings_that_is_unmapped_in_part)
{
	uint8_t *pages = low_pages(MAP_PRIVATE, -1);
	map(pages + HALF, HALF, MAP_SHARED | MAP_FIXED, -1);
	offer(pages);
	CHECK(IS_CLIENT || !munmap(bytes + PAGE, HALF));
	use_beside_decoy(bytes + PAGE, HALF);
	check_bytes(bytes, PAGE, NEW);
	check_bytes(bytes + PAGE + HALF, HALF - PAGE, NEW);
}

CASE(linux_memory_that_is_mapped_over)
{
	offer(map(NULL, LENGTH, MAP_PRIVATE, -1));
	CHECK(mmap(bytes, LENGTH, OPEN, MAP_PRIVATE | MAP_FIXED, -1, 0) == MAP_FAILED && errno == EBADF);
	check_bytes(bytes, LENGTH, OLD);
	if (IS_SERVER)
		memset(map(bytes, LENGTH, MAP_PRIVATE | MAP_FIXED, -1), DECOY, LENGTH);
	use_old_pages();
	check_bytes(bytes, LENGTH, IS_SERVER ? DECOY : NEW);
}

CASE(linux_memory_that_is_moved_and_shrunk)
{
	offer(low_pages(MAP_PRIVATE, -1));
	uint8_t *moved = bytes;
	if (IS_SERVER)
		moved = mremap(bytes, LENGTH, HALF, MREMAP_MAYMOVE | MREMAP_FIXED, map(NULL, HALF, MAP_PRIVATE, -1));
	check_bytes(moved, HALF, OLD);
	use_beside_decoy(bytes, LENGTH);
	check_bytes(moved, HALF, NEW);
}

CASE(linux_memory_that_is_detached)
{
	int segment = shmget(IPC_PRIVATE, LENGTH, 0600);
	uint8_t *pages = shmat(segment, (void *)(1ul << 36), 0);
	CHECK(!shmctl(segment, IPC_RMID, NULL) && pages != (void *)-1);
	offer(pages);
	CHECK(IS_CLIENT || !shmdt(bytes));
	use_beside_decoy(bytes, LENGTH);
}

CASE(linux_memory_that_is_freed)
{
	skip_under_valgrind("it has an allocator of its own");
	mallopt(M_MMAP_THRESHOLD, LENGTH);
	offer(malloc(LENGTH));
	if (IS_SERVER)
		free(bytes);
	uint8_t *next = memset(malloc(LENGTH), DECOY, LENGTH);
	use_old_pages();
	check_bytes(next, LENGTH, DECOY);
}

CASE(linux_memory_that_is_reallocated)
{
	skip_under_valgrind("it has an allocator of its own");
	mallopt(M_MMAP_THRESHOLD, LENGTH);
	offer(malloc(LENGTH));
	uint8_t *kept = IS_SERVER ? realloc(realloc(bytes, 64 * LENGTH), HALF) : bytes;
	check_bytes(kept, HALF, OLD);
	use_old_pages();
	check_bytes(kept, HALF, NEW);
}

/* As a registration cache does. */
CASE(linux_memory_that_stays_in_the_heap)
{
	skip_under_valgrind("it has an allocator of its own");
	mallopt(M_MMAP_THRESHOLD, 64 * LENGTH);
	mallopt(M_TRIM_THRESHOLD, -1);
	offer(malloc(LENGTH));
	CHECK(realloc(bytes, LENGTH) == bytes);
	use_old_pages();
	check_bytes(bytes, LENGTH, NEW);
}

CASE(linux_memory_that_leaves_with_the_heap)
{
	skip_under_valgrind("it has an allocator of its own");
	enum { BLOCK = 64 * LENGTH };
	mallopt(M_MMAP_THRESHOLD, 2 * BLOCK);
	/* The library's own blocks then find room below. */
	void *volatile room = malloc(BLOCK);
	uint8_t *block = malloc(BLOCK);
	free(room);
	offer(block + BLOCK - LENGTH);
	uint8_t *decoy = NULL;
	if (IS_SERVER) {
		free(block);
		malloc_trim(0);
		CHECK((uint8_t *)sbrk(0) < bytes);
		intptr_t growth = bytes + LENGTH - (uint8_t *)sbrk(0);
		CHECK(sbrk(growth) != (void *)-1);
		decoy = memset(bytes, DECOY, LENGTH);
	}
	use_lost_pages();
	if (decoy)
		check_bytes(decoy, LENGTH, DECOY);
}

CASE(linux_memory_that_is_protected)
{
	offer(map(NULL, LENGTH, MAP_PRIVATE, -1));
	CHECK(IS_CLIENT || !mprotect(bytes, LENGTH, PROT_NONE));
	CHECK(IS_CLIENT || !mprotect(bytes, LENGTH, OPEN));
	use_old_pages();
	check_bytes(bytes, LENGTH, NEW);
	CHECK(IS_CLIENT || !mprotect(bytes, LENGTH, PROT_NONE));
	use_lost_pages();
}

CASE(linux_memory_of_a_file_that_is_truncated)
{
	int file = memfd_create("region", MFD_CLOEXEC);
	CHECK(!ftruncate(file, LENGTH));
	offer(map(NULL, LENGTH, MAP_SHARED, file));
	use_old_pages();
	check_bytes(bytes, LENGTH, NEW);
	CHECK(IS_CLIENT || !ftruncate(file, 0));
	use_lost_pages();
}

static atomic_bool is_over;

static void *churn(void *unused)
{
	while (!is_over) {
		CHECK(!mprotect(bytes, LENGTH, PROT_READ));
		CHECK(!mprotect(bytes, LENGTH, OPEN));
		map(bytes, LENGTH, MAP_PRIVATE | MAP_FIXED, -1);
		usleep(50);
	}
	return NULL;
}

CASE(memory_on_demand_follows_the_mapping_even_in_a_race)
{
	offer_with(map(NULL, LENGTH, MAP_PRIVATE, -1), FULL_ACCESS | IBV_ACCESS_ON_DEMAND);
	if (IS_SERVER)
		memset(map(bytes, LENGTH, MAP_PRIVATE | MAP_FIXED, -1), OLD, LENGTH);
	use_old_pages();
	check_bytes(bytes, LENGTH, NEW);
	pthread_t thread;
	CHECK(IS_CLIENT || !pthread_create(&thread, NULL, churn, NULL));
	for (int turn = 0; turn < 20; turn++)
		use_lost_pages();
	is_over = true;
	CHECK(IS_CLIENT || !pthread_join(thread, NULL));
}

static size_t mapped_bytes(void)
{
	char text[32] = "";
	int file = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
	CHECK(read(file, text, sizeof text - 1) > 0 && !close(file));
	return atol(text) * getpagesize();
}

CASE(memory_that_is_unmapped_under_a_stream_loses_no_byte_and_goes_with_its_region)
{
	offer(low_pages(MAP_PRIVATE, -1));
	for (int turn = 0; IS_CLIENT && turn < 100; turn++) {
		memset(bytes, turn, LENGTH);
		CHECK_EQ(request(IBV_WR_RDMA_WRITE, 0, LENGTH), 0);
		memset(bytes, DECOY, LENGTH);
		CHECK_EQ(request(IBV_WR_RDMA_READ, 0, LENGTH), 0);
		check_bytes(bytes, LENGTH, turn);
	}
	for (size_t offset = 0; IS_SERVER && offset < LENGTH; offset += PAGE) {
		CHECK(!munmap(bytes + offset, PAGE));
		usleep(200);
	}
	meet();
	CHECK_EQ(ibv_dereg_mr(mr), 0);
	enum { LARGE = 8 << 20, TURNS = 32 };
	size_t before = mapped_bytes();
	for (int turn = 0; turn < TURNS; turn++) {
		void *pages = map(NULL, LARGE, MAP_PRIVATE, -1);
		CHECK((mr = ibv_reg_mr(device.pd, pages, LARGE, 0)) && !munmap(pages, LARGE) && !ibv_dereg_mr(mr));
	}
	CHECK(mapped_bytes() < before + TURNS / 2 * LARGE);
}
