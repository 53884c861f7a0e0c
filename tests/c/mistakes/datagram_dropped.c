/* A datagram comes to a queue pair that never had a receive. */
#include "rig.h"

void sender(struct side *side) {
    side->type = IBV_QPT_UD;
    join(side);
    meet(side);
    struct ibv_sge data = piece(side, 0, 64);
    post(side, request(side, IBV_WR_SEND, &data));
    MUST(await(side) == IBV_WC_SUCCESS);
    catch_up(side);
}

void receiver(struct side *side) {
    side->type = IBV_QPT_UD;
    join(side); /* here */
    if (fixed)
        post_receive(side, piece(side, 0, 40 + 64));
    meet(side);
    catch_up(side);
    struct ibv_wc completion;
    MUST(ibv_poll_cq(side->cq, 1, &completion) == fixed);
}
