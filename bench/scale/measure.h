/* Clocks and output. Each figure is a line of its own: "figure NAME VALUE". */
#pragma once

#include <stdio.h>
#include <time.h>

static inline double seconds_on(clockid_t clock)
{
	struct timespec time;
	clock_gettime(clock, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

static inline double now(void)
{
	return seconds_on(CLOCK_MONOTONIC);
}

static inline void report(const char *name, double value)
{
	printf("figure %s %g\n", name, value);
}
