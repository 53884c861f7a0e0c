/* On-demand paging: a region follows whatever is mapped in its range. */
#include <string.h>
#include <sys/mman.h>

#include "support/failure.h"
#include "support/mix.h"

enum { ON_DEMAND = FULL_ACCESS | IBV_ACCESS_ON_DEMAND, LENGTH = 1 << 20, WITH_GUARDS = LENGTH + 2 * GUARD };

static void *map_at(void *address)
{
	int flags = MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0);
	void *memory = mmap(address, WITH_GUARDS, PROT_READ | PROT_WRITE, flags, -1, 0);
	CHECK(memory != MAP_FAILED);
	return memory;
}

static void register_everything(struct region *region)
{
	CHECK_EQ(ibv_dereg_mr(region->mr), 0);
	CHECK(region->mr = ibv_reg_mr(device.pd, NULL, SIZE_MAX, ON_DEMAND));
	advertise(region, (uintptr_t)region->bytes, region->mr->rkey);
}

CASE(on_demand_region_follows_a_new_mapping)
{
	struct queue queue = CONNECTED();
	void *memory = map_at(NULL);
	struct region region = region_in(memory, LENGTH, ON_DEMAND);
	run(&queue, &region, transfer(IBV_WR_RDMA_WRITE, 0, 0, 100000));
	if (IS_SERVER)
		map_at(memory);
	memset(region.model[SERVER] - GUARD, 0, WITH_GUARDS);
	struct ibv_sge range = { (uintptr_t)region.bytes, 10000, region.mr->lkey };
	CHECK_EQ(ibv_advise_mr(device.pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, IBV_ADVISE_MR_FLAG_FLUSH, &range, 1), 0);
	struct request requests[] = { transfer(IBV_WR_SEND, 0, 50000, 100000), transfer(IBV_WR_RDMA_READ, 500000, 0, 200000) };
	run_all(&queue, &region, requests, COUNT(requests));
}

CASE(on_demand_key_for_all_memory_carries_every_operation)
{
	struct queue queue = CONNECTED();
	struct region region = heap_region(MIX_REGION_LENGTH, FULL_ACCESS);
	register_everything(&region);
	run_mix(&queue, &region, 4, true);
}

CASE(on_demand_access_to_missing_pages_is_an_error_and_no_crash)
{
	void *memory = map_at(NULL);
	struct region region = region_in(memory, LENGTH, FULL_ACCESS);
	register_everything(&region);
	enum { MISSING = LENGTH / 2 };
	CHECK(!mprotect(memory + MISSING, LENGTH - MISSING, PROT_NONE));
	enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD };
	EACH(opcode, opcodes) {
		step("opcode %d", *opcode);
		struct queue remote = CONNECTED(), local = CONNECTED();
		run_failing(&remote, &region, transfer(*opcode, 0, MISSING, 8), IBV_WC_REM_ACCESS_ERR);
		run_failing(&local, &region, transfer(*opcode, MISSING, 0, 8), IBV_WC_LOC_PROT_ERR);
	}
	CHECK(!mprotect(memory, WITH_GUARDS, PROT_READ));
	check_region(&region);
}

CASE(on_demand_advice_checks_its_keys)
{
	uint8_t *memory = map_at(NULL);
	struct ibv_pd *other = ibv_alloc_pd(device.context);
	uint32_t writable = ibv_reg_mr(device.pd, memory, LENGTH, ON_DEMAND)->lkey;
	uint32_t readable = ibv_reg_mr(device.pd, memory, LENGTH, IBV_ACCESS_ON_DEMAND)->lkey;
	uint32_t ordinary = ibv_reg_mr(device.pd, memory, LENGTH, FULL_ACCESS)->lkey;
	enum ibv_advise_mr_advice kinds[] = {
		IBV_ADVISE_MR_ADVICE_PREFETCH, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT,
	};
	EACH(kind, kinds) {
		struct { struct ibv_pd *pd; uint32_t length, key; int error; } cases[] = {
			{ device.pd, LENGTH, writable, 0 },
			{ device.pd, LENGTH + 1, writable, EFAULT },
			{ device.pd, 1, ~writable, EFAULT },
			{ device.pd, 1, readable, *kind == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE ? EPERM : 0 },
			{ device.pd, 1, ordinary, EINVAL },
			{ other, 1, writable, EPERM },
		};
		EACH(it, cases) {
			step("advice %d, case %ld", *kind, it - cases);
			struct ibv_sge range = { (uintptr_t)memory, it->length, it->key };
			CHECK_EQ(ibv_advise_mr(it->pd, *kind, 0, &range, 1), it->error);
		}
	}
}
