/* The two sides have different path MTUs. */
#include "rig.h"

void sender(struct side *side) {
    join(side);
    struct ibv_sge data = piece(side, 0, 4000);
    post(side, request(side, IBV_WR_RDMA_WRITE, &data));
    MUST(await(side) == (fixed ? IBV_WC_SUCCESS : IBV_WC_REM_INV_REQ_ERR));
}

void receiver(struct side *side) {
    if (!fixed)
        side->attributes.path_mtu = IBV_MTU_512;
    join(side); /* here */
}
