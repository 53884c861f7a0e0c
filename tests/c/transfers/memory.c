/* Regions over every kind of memory that a program owns. */
#include <stdio.h>
#include <string.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/request.h"

enum { LENGTH = 60000, WITH_GUARDS = LENGTH + 2 * GUARD };

static void exercise(struct region *region)
{
	struct queue queue = CONNECTED();
	struct request requests[] = {
		transfer(IBV_WR_RDMA_WRITE, 20000, 0, 19000),
		transfer(IBV_WR_SEND, 21000, 20000, 19000),
		transfer(IBV_WR_RDMA_READ, 0, 41000, 19000),
		transfer(IBV_WR_ATOMIC_FETCH_AND_ADD, LENGTH - 8, 40000, 8),
	};
	requests[3].compare_add = 1;
	run_all(&queue, region, requests, COUNT(requests));
	destroy_queue(&queue);
}

static struct region exercise_memory(void *memory)
{
	CHECK(memory != MAP_FAILED);
	struct region region = region_in(memory, LENGTH, FULL_ACCESS);
	exercise(&region);
	CHECK_EQ(ibv_dereg_mr(region.mr), 0);
	return region;
}

static int new_file(void)
{
	FILE *file = tmpfile();
	CHECK(file && !ftruncate(fileno(file), WITH_GUARDS));
	return fileno(file);
}

CASE(memory_on_the_stack)
{
	_Alignas(8) uint8_t stack[WITH_GUARDS];
	exercise_memory(stack);
}

CASE(memory_in_static_storage)
{
	static _Alignas(8) uint8_t storage[WITH_GUARDS];
	exercise_memory(storage);
}

CASE(memory_in_a_shared_file_mapping_reaches_the_file)
{
	int file = new_file();
	struct region region = exercise_memory(mmap(NULL, WITH_GUARDS, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
	uint8_t stored[LENGTH];
	CHECK_EQ(pread(file, stored, LENGTH, GUARD), LENGTH);
	CHECK(!memcmp(stored, region.model[settings.role], LENGTH));
}

CASE(memory_in_a_private_file_mapping_leaves_the_file)
{
	int file = new_file();
	exercise_memory(mmap(NULL, WITH_GUARDS, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0));
	uint8_t stored[LENGTH], zeroes[LENGTH] = { 0 };
	CHECK_EQ(pread(file, stored, LENGTH, GUARD), LENGTH);
	CHECK(!memcmp(stored, zeroes, LENGTH));
}

CASE(memory_that_is_read_only_can_be_sent_and_read)
{
	void *memory = mmap(NULL, WITH_GUARDS, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct region region = region_in(memory, LENGTH, FULL_ACCESS);
	if (IS_SERVER) {
		CHECK(!ibv_dereg_mr(region.mr) && !mprotect(memory, WITH_GUARDS, PROT_READ));
		CHECK(region.mr = ibv_reg_mr(device.pd, region.bytes, LENGTH, IBV_ACCESS_REMOTE_READ));
	}
	advertise(&region, (uintptr_t)region.bytes, region.mr->rkey);
	struct queue queue = CONNECTED();
	struct request requests[] = { transfer(IBV_WR_RDMA_READ, 0, 1, 30000), transfer(IBV_WR_SEND, 2, 30000, 30000) };
	requests[1].from = SERVER;
	run_all(&queue, &region, requests, COUNT(requests));
}

CASE(memory_at_an_address_of_its_owners_choice)
{
	struct region region = heap_region(LENGTH, FULL_ACCESS);
	/* Linux wants the offset within the page kept. */
	uint64_t address = 0x7700000000000000 + (uintptr_t)region.bytes % getpagesize();
	struct ibv_mr *alias = ibv_reg_mr_iova(device.pd, region.bytes, LENGTH, address, FULL_ACCESS);
	CHECK(alias);
	advertise(&region, address, alias->rkey);
	exercise(&region);
}

/* For Valgrind, which must see the bytes arrive. A sleeping server invites a direct copy. */
CASE(memory_that_was_never_initialised_is_filled)
{
	enum { PIECE = 3000 };
	enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ };
	struct queue queue = CONNECTED();
	struct region region = heap_region(COUNT(opcodes) * PIECE, FULL_ACCESS);
	uint8_t *fresh = malloc(region.length), *expected = region.model[CLIENT];
	if (IS_SERVER)
		CHECK(region.mr = ibv_reg_mr(device.pd, region.bytes = fresh, region.length, FULL_ACCESS));
	advertise(&region, (uintptr_t)region.bytes, region.mr->rkey);
	for (size_t index = 0; index < COUNT(opcodes); index++) {
		bool reads = opcodes[index] == IBV_WR_RDMA_READ;
		struct request request = transfer(opcodes[index], index * PIECE, reads ? 0 : index * PIECE, PIECE);
		if (IS_SERVER && needs_receive(&request))
			CHECK_EQ(post_receive(&queue, &region, &request), 0);
		if (IS_CLIENT && reads)
			CHECK(region.mr = ibv_reg_mr(device.pd, region.bytes = fresh, region.length, FULL_ACCESS));
		meet();
		if (IS_CLIENT) {
			usleep(5000);
			CHECK_EQ(post_request(&queue, &region, &request), 0);
			expect_sent(&queue, &request);
		}
		meet();
	}
	CHECK(IS_SERVER ? !memcmp(fresh, expected, 3 * PIECE) : !memcmp(fresh + 3 * PIECE, expected, PIECE));
	CHECK_EQ(ibv_dereg_mr(region.mr), 0);
	free(fresh);
}

CASE(longest_message)
{
	const size_t length = 1ul << 31, words = length / sizeof(uint64_t);
	allow_seconds(80);
	CHECK_EQ(device.port.max_msg_sz, length);
	uint64_t *memory = mmap(NULL, length + GUARD, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK(memory != MAP_FAILED);
	madvise(memory, length, MADV_HUGEPAGE);
	uint64_t seed = 1;
	for (size_t index = 0; index < words; index++)
		memory[index] = IS_CLIENT ? next_random(&seed) : 0;

	/* Too large to have models. */
	struct region region = { .bytes = (void *)memory, .mr = ibv_reg_mr(device.pd, memory, length, FULL_ACCESS) };
	CHECK(region.mr);
	advertise(&region, (uintptr_t)memory, region.mr->rkey);
	struct queue queue = CONNECTED();
	struct request write = transfer(IBV_WR_RDMA_WRITE_WITH_IMM, 0, 0, length);
	if (IS_CLIENT) {
		CHECK_EQ(post_request(&queue, &region, &write), 0);
		expect_sent(&queue, &write);
		return;
	}
	CHECK_EQ(post_receive(&queue, &region, &write), 0);
	expect_received(&queue, &region, &write);
	for (size_t index = 0; index < words + GUARD / sizeof *memory; index++)
		if (memory[index] != (index < words ? next_random(&seed) : 0))
			FAIL("word %zu is wrong", index);
}
