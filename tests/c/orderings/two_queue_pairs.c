/* The data takes one queue pair and its flag another. The flag must wait for the data's completion. */
#include "rounds.h"

void sender(struct side *side) {
    struct side other = *side;
    join(side);
    join(&other);
    EACH_ROUND {
        memset(side->buffer, round, DATA + 1);
        start(side, IBV_WR_RDMA_WRITE, 0, 0, DATA, 0);
        finish(side, fixed);
        start(&other, IBV_WR_RDMA_WRITE, FLAG, FLAG, 1, 0);
        finish(&other, 1);
        finish(side, !fixed);
        meet(side);
    }
    leave(&other);
}

void receiver(struct side *side) {
    struct side other = *side;
    join(side);
    join(&other);
    EACH_ROUND {
        spin_on(side, FLAG, round);
        MUST(holds(side, 0, round));
        meet(side);
    }
    leave(&other);
}
