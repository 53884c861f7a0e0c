/* The region of a posted receive is deregistered before the message comes. */
#include "rig.h"

void sender(struct side *side) {
    join(side);
    meet(side);
    struct ibv_sge data = piece(side, 0, 64);
    post(side, request(side, IBV_WR_SEND, &data));
    MUST(await(side) == (fixed ? IBV_WC_SUCCESS : IBV_WC_REM_OP_ERR));
}

void receiver(struct side *side) {
    join(side);
    post_receive(side, piece(side, 0, 64));
    if (fixed) {
        meet(side);
        MUST(await(side) == IBV_WC_SUCCESS);
    }
    MUST(ibv_dereg_mr(side->mr) == 0); /* here */
    side->mr = NULL;
    if (!fixed) {
        meet(side);
        MUST(await(side) == IBV_WC_LOC_PROT_ERR);
    }
}
