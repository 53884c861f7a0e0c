/* Each program here relies on an order that verbs do not promise, or with the word "fixed", does not. They use the
 * rig of ../mistakes, and must go wrong under --weak-order within so many rounds. */
#pragma once

#include "mistakes/rig.h"

#include <sched.h>
#include <string.h>

#define ROUNDS 200
#define EACH_ROUND for (int round = 1; round <= ROUNDS; round++)
#define DATA 4096
/* Places in the buffer, after the data. */
#define FLAG DATA
#define SPARE (2 * DATA)

static inline bool holds(struct side *side, int offset, int round) {
    for (int index = 0; index < DATA; index++)
        if (((volatile char *)side->buffer)[offset + index] != (char)round)
            return false;
    return true;
}

static inline void spin_on(struct side *side, int offset, int round) {
    while (__atomic_load_n(side->buffer + offset, __ATOMIC_ACQUIRE) != (char)round)
        sched_yield();
}

/* Posts a request between `local` in our buffer and `remote` in the peer's. */
static inline void start(struct side *side, enum ibv_wr_opcode opcode, int local, int remote, int length, int flags) {
    struct ibv_sge list = piece(side, local, length);
    struct ibv_send_wr made = request(side, opcode, &list);
    made.wr.rdma.remote_addr += remote;
    made.send_flags |= flags;
    post(side, made);
}

static inline void finish(struct side *side, int requests) {
    while (requests--)
        MUST(await(side) == IBV_WC_SUCCESS);
}
