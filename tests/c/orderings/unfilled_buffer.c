/* What a read is to fetch is passed on, with no fence between. */
#include "rounds.h"

void sender(struct side *side) {
    join(side);
    EACH_ROUND {
        meet(side);
        start(side, IBV_WR_RDMA_READ, 0, 0, DATA, 0);
        start(side, IBV_WR_RDMA_WRITE, 0, SPARE, DATA, fixed ? IBV_SEND_FENCE : 0);
        finish(side, 2);
        meet(side);
    }
}

void receiver(struct side *side) {
    join(side);
    EACH_ROUND {
        memset(side->buffer, round, DATA);
        meet(side);
        meet(side);
        MUST(holds(side, SPARE, round));
    }
}
