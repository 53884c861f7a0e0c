/* A connection that carries plain traffic as fast as it can, alone or among many. */
#pragma once

#include "support/request.h"

enum { SMALL = 8, LARGE = 64 << 10, LINE_DEPTH = 64, CROWD = 10000 };

struct line {
	struct queue queue;
	struct region region;
};

/* Both sides call all of these. */
struct line open_line(void);
/* The client keeps its queue full, and the server polls, until `count` requests are done. */
void stream(const struct line *line, enum ibv_wr_opcode opcode, uint32_t length, int count);
void ping_pong(const struct line *line, int count);
/* Of this process, in `count` requests of each kind after as many to warm up. Says how many that were. */
long count_allocations(const struct line *line, int count, long *requests);

/* Connected queue pairs that share a line's completion queues. Their own queues hold one request. */
struct crowd {
	int count;
	struct ibv_qp *qp[CROWD];
};

void gather(struct crowd *crowd, const struct line *line, int count);
/* Writes once on each queue pair, in both directions. */
void use_each(const struct crowd *crowd, const struct line *line);
void disperse(struct crowd *crowd);

void post_signalled(struct ibv_qp *qp, const struct region *region, enum ibv_wr_opcode opcode, uint32_t length);
/* Polls once, and fails on a completion with an error. */
int count_completions(struct ibv_cq *cq);
