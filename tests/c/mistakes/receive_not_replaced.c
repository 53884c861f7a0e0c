/* The one receive of a shared queue is not replaced, and the sender retries for ever. */
#include "rig.h"

#include <stdio.h>

void sender(struct side *side) {
    join(side);
    meet(side);
    struct ibv_sge data = piece(side, 0, 64);
    post(side, request(side, IBV_WR_SEND, &data));
    post(side, request(side, IBV_WR_SEND, &data));
    MUST(await(side) == IBV_WC_SUCCESS);
    MUST(await(side) == IBV_WC_SUCCESS);
}

void receiver(struct side *side) {
    side->shares_receives = true;
    join(side);
    post_receive(side, piece(side, 0, 64)); /* here */
    if (fixed)
        post_receive(side, piece(side, 64, 64));
    meet(side);
    MUST(await(side) == IBV_WC_SUCCESS);
    if (!fixed) {
        /* The test ends this wait when it has seen the report. */
        getchar();
        post_receive(side, piece(side, 64, 64));
    }
    MUST(await(side) == IBV_WC_SUCCESS);
}
