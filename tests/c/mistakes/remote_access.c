/* The peer's region allows writes, but not reads. */
#include "rig.h"

void sender(struct side *side) {
    join(side);
    struct ibv_sge data = piece(side, 0, 64);
    post(side, request(side, IBV_WR_RDMA_READ, &data));
    MUST(await(side) == (fixed ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR));
}

void receiver(struct side *side) {
    if (!fixed)
        side->region_access &= ~IBV_ACCESS_REMOTE_READ;
    join(side); /* here */
}
