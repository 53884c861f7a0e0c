/* The sender allows no RNR retry, and no receive is posted. */
#include "rig.h"

void sender(struct side *side) {
    side->attributes.rnr_retry = 0;
    join(side);
    meet(side);
    struct ibv_sge data = piece(side, 0, 64);
    post(side, request(side, IBV_WR_SEND, &data)); /* here */
    MUST(await(side) == (fixed ? IBV_WC_SUCCESS : IBV_WC_RNR_RETRY_EXC_ERR));
}

void receiver(struct side *side) {
    join(side);
    if (fixed)
        post_receive(side, piece(side, 0, 64));
    meet(side);
}
