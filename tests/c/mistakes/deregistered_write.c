/* The same for a write, whose data has left by then. */
#include "rig.h"

void sender(struct side *side) {
    join(side);
    struct ibv_sge data = piece(side, 0, 64);
    post(side, request(side, IBV_WR_RDMA_WRITE, &data));
    if (fixed)
        MUST(await(side) == IBV_WC_SUCCESS);
    MUST(ibv_dereg_mr(side->mr) == 0); /* here */
    side->mr = NULL;
    if (!fixed)
        await(side);
}

void receiver(struct side *side) {
    join(side);
}
