/* A buffer is used again as soon as its post has returned. Only inline data allows that. */
#include "rounds.h"

void sender(struct side *side) {
    join(side);
    EACH_ROUND {
        memset(side->buffer, round, DATA);
        start(side, IBV_WR_RDMA_WRITE, 0, 0, 16, fixed ? IBV_SEND_INLINE : 0);
        memset(side->buffer, 0, DATA);
        finish(side, 1);
        meet(side);
        meet(side);
    }
}

void receiver(struct side *side) {
    join(side);
    EACH_ROUND {
        meet(side);
        MUST(side->buffer[0] == (char)round);
        meet(side);
    }
}
