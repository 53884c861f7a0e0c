/* A region is deregistered while the peer still writes to it. */
#include "rig.h"

void sender(struct side *side) {
    join(side);
    struct ibv_sge data = piece(side, 0, 64);
    meet(side);
    post(side, request(side, IBV_WR_RDMA_WRITE, &data));
    MUST(await(side) == (fixed ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR));
    meet(side);
}

void receiver(struct side *side) {
    join(side);
    if (fixed) {
        meet(side);
        meet(side);
    }
    MUST(ibv_dereg_mr(side->mr) == 0); /* here */
    side->mr = NULL;
    if (!fixed) {
        meet(side);
        meet(side);
    }
}
