/* A datagram's receive has no room for the routing header. */
#include "rig.h"

void sender(struct side *side) {
    side->type = IBV_QPT_UD;
    join(side);
    meet(side);
    struct ibv_sge data = piece(side, 0, 64);
    post(side, request(side, IBV_WR_SEND, &data));
    MUST(await(side) == IBV_WC_SUCCESS);
    /* The first is dropped in silence, and leaves the receive to this one. */
    data.length = 8;
    if (!fixed)
        post(side, request(side, IBV_WR_SEND, &data));
}

void receiver(struct side *side) {
    side->type = IBV_QPT_UD;
    join(side);
    post_receive(side, piece(side, 0, fixed ? 40 + 64 : 64)); /* here */
    meet(side);
    MUST(await(side) == IBV_WC_SUCCESS);
}
