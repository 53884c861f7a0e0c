/* The peer's queue pair allows no writes, although its region does. */
#include "rig.h"

void sender(struct side *side) {
    join(side);
    struct ibv_sge data = piece(side, 0, 64);
    post(side, request(side, IBV_WR_RDMA_WRITE, &data));
    MUST(await(side) == (fixed ? IBV_WC_SUCCESS : IBV_WC_REM_INV_REQ_ERR));
}

void receiver(struct side *side) {
    if (!fixed)
        side->attributes.qp_access_flags = 0;
    join(side); /* here */
}
