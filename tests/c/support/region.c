#include "region.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "case.h"

uint64_t next_random(uint64_t *state)
{
	*state = *state * 6364136223846793005 + 1442695040888963407;
	return *state ^ *state >> 32;
}

static uint8_t *new_model(size_t length, uint64_t seed)
{
	size_t words = (length + 2 * GUARD) / sizeof(uint64_t) + 1;
	uint64_t *model = lasting(words * sizeof *model);
	for (size_t index = 0; index < words; index++)
		model[index] = next_random(&seed);
	return (uint8_t *)model + GUARD;
}

struct region region_in(void *memory, size_t length, int access)
{
	struct region region = {
		.bytes = (uint8_t *)memory + GUARD,
		.length = length,
		.model = { new_model(length, CLIENT), new_model(length, SERVER) },
	};
	memcpy(memory, region.model[settings.role] - GUARD, length + 2 * GUARD);
	CHECK(region.mr = ibv_reg_mr(device.pd, region.bytes, length, access));
	advertise(&region, (uintptr_t)region.bytes, region.mr->rkey);
	return region;
}

size_t shared_bytes(const void *start, size_t length)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	CHECK(maps);
	uintptr_t first = (uintptr_t)start, last = first + length, low, high;
	size_t bytes = 0;
	for (char line[512]; fgets(line, sizeof line, maps);)
		if (strstr(line, "softrdma-pages") && strstr(line, "s ") == strchr(line, ' ') + 4 &&
		    sscanf(line, "%lx-%lx", &low, &high) == 2 && low < last && first < high)
			bytes += (high < last ? high : last) - (low > first ? low : first);
	fclose(maps);
	return bytes;
}

static bool should_be_shared(int access)
{
	/* Two entries are dots, and one is the device's thread. */
	return getenv("SOFTRDMA_SHARE_PAGES") && !getenv("SOFTRDMA_CHECK") && entries_of("/proc/self/task") <= 4 &&
	       access & (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE) && !(access & IBV_ACCESS_ON_DEMAND);
}

struct region heap_region(size_t length, int access)
{
	void *memory = lasting(length + 2 * GUARD);
	bool is_shared = should_be_shared(access);
	struct region region = region_in(memory, length, access);
	/* Otherwise a run with --share-pages could pass without testing it. */
	CHECK(!is_shared || shared_bytes(region.bytes, length) + 2 * getpagesize() > length);
	return region;
}

void advertise(struct region *region, uint64_t address, uint32_t key)
{
	region->peer = (struct remote){ address, key };
	swap(&region->peer, sizeof region->peer);
}

void check_region(const struct region *region)
{
	const uint8_t *model = region->model[settings.role];
	if (!memcmp(region->bytes - GUARD, model - GUARD, region->length + 2 * GUARD))
		return;
	for (long offset = -GUARD; offset < (long)region->length + GUARD; offset++)
		if (region->bytes[offset] != model[offset])
			FAIL("byte %ld of %zu is %#04x, not %#04x", offset, region->length, region->bytes[offset], model[offset]);
	FAIL("the region changed while it was being checked");
}

void accept_bytes(struct region *region, size_t offset, size_t length)
{
	memcpy(region->model[settings.role] + offset, region->bytes + offset, length);
}
