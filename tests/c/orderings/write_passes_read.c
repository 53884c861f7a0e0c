/* Remote memory is read and then overwritten, with no fence between. */
#include "rounds.h"

void sender(struct side *side) {
    join(side);
    EACH_ROUND {
        memset(side->buffer, round, DATA);
        start(side, IBV_WR_RDMA_READ, SPARE, 0, DATA, 0);
        start(side, IBV_WR_RDMA_WRITE, 0, 0, DATA, fixed ? IBV_SEND_FENCE : 0);
        finish(side, 2);
        MUST(holds(side, SPARE, round - 1));
        meet(side);
    }
}

void receiver(struct side *side) {
    join(side);
    EACH_ROUND {
        meet(side);
    }
}
