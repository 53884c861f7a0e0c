#include "usage.h"

#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "support/case.h"

static atomic_long allocations;

/* A program's own definitions come before libc's, also for its libraries. */
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t);

void *malloc(size_t size)
{
	allocations++;
	return __libc_malloc(size);
}

void *calloc(size_t count, size_t size)
{
	allocations++;
	return __libc_calloc(count, size);
}

void *realloc(void *old, size_t size)
{
	allocations++;
	return __libc_realloc(old, size);
}

int posix_memalign(void **memory, size_t alignment, size_t size)
{
	allocations++;
	return (*memory = __libc_memalign(alignment, size)) ? 0 : ENOMEM;
}

long allocations_so_far(void)
{
	return allocations;
}

struct usage usage_now(void)
{
	long pages;
	FILE *sizes = fopen("/proc/self/statm", "re");
	CHECK(sizes && fscanf(sizes, "%*d %ld", &pages) == 1);
	fclose(sizes);
	return (struct usage){ pages * getpagesize(), entries_of("/proc/self/task"), entries_of("/proc/self/fd") };
}

struct usage usage_since(struct usage before)
{
	struct usage now = usage_now();
	return (struct usage){
		now.resident_bytes - before.resident_bytes,
		now.threads - before.threads,
		now.descriptors - before.descriptors,
	};
}
