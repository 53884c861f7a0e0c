/* The peer was given a GID that is not the sender's. */
#include "rig.h"

void sender(struct side *side) {
    side->attributes.timeout = fixed ? 19 : 14;
    side->attributes.retry_cnt = 0;
    join(side); /* here */
    meet(side);
    struct ibv_sge data = piece(side, 0, 64);
    post(side, request(side, IBV_WR_RDMA_WRITE, &data));
    MUST(await(side) == (fixed ? IBV_WC_SUCCESS : IBV_WC_RETRY_EXC_ERR));
}

void receiver(struct side *side) {
    side->gid_error = fixed ? 0 : 1;
    join(side);
    meet(side);
}
