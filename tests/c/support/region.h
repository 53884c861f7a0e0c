/* A memory region on each side, with a model of what both must hold. */
#pragma once

#include "device.h"

enum {
	FULL_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
	/* Unregistered bytes before and after a region, which are checked with it. */
	GUARD = 4104,
};

struct region {
	uint8_t *bytes;
	size_t length;
	struct ibv_mr *mr;
	/* By role. */
	uint8_t *model[2];
	struct remote { uint64_t address; uint32_t key, padding; } peer;
};

/* Both sides call these. `memory` has room for `length` bytes and both guards. */
struct region region_in(void *memory, size_t length, int access);
struct region heap_region(size_t length, int access);
/* Tells the other side to use this address and key from now on. */
void advertise(struct region *region, uint64_t address, uint32_t key);

/* Compares every byte of this side's region and guards with the model. */
void check_region(const struct region *region);
/* Lets bytes of this side's region, whose value is not specified, be what they are. */
void accept_bytes(struct region *region, size_t offset, size_t length);

/* How much of a range softrdma's --share-pages has put on shared memory. */
size_t shared_bytes(const void *start, size_t length);

/* A stream that depends on `state` alone, and so is the same on both sides. */
uint64_t next_random(uint64_t *state);
