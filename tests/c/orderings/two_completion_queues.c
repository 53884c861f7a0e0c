/* A reply is taken as the sign that the request's completion is there, in another queue. */
#include "rounds.h"

void sender(struct side *side) {
    struct side other = *side;
    join(side);
    join(&other);
    EACH_ROUND {
        post_receive(&other, piece(&other, SPARE, 8));
        meet(side);
        start(side, IBV_WR_SEND, 0, 0, 8, 0);
        struct ibv_wc completion;
        while (ibv_poll_cq(other.cq, 1, &completion) == 0)
            sched_yield();
        if (fixed)
            finish(side, 1);
        else
            MUST(ibv_poll_cq(side->cq, 1, &completion) == 1);
    }
    leave(&other);
}

void receiver(struct side *side) {
    struct side other = *side;
    join(side);
    join(&other);
    EACH_ROUND {
        post_receive(side, piece(side, SPARE, 8));
        meet(side);
        finish(side, 1);
        start(&other, IBV_WR_SEND, 0, 0, 8, 0);
        finish(&other, 1);
    }
    leave(&other);
}
