/* What this process holds, and how often it has asked for heap memory. */
#pragma once

struct usage {
	long resident_bytes, threads, descriptors;
};

struct usage usage_now(void);
struct usage usage_since(struct usage before);

/* By every thread and library. */
long allocations_so_far(void);
