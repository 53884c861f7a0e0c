/* The sender's first PSN is ahead of the one that the receiver expects. */
#include "rig.h"

void sender(struct side *side) {
    /* With no retry, the NAK ends the request. */
    side->attributes.retry_cnt = 0;
    join(side); /* here */
    struct ibv_sge data = piece(side, 0, 64);
    post(side, request(side, IBV_WR_RDMA_WRITE, &data));
    MUST(await(side) == (fixed ? IBV_WC_SUCCESS : IBV_WC_RETRY_EXC_ERR));
}

void receiver(struct side *side) {
    side->psn_error = fixed ? 0 : -1000;
    join(side);
}
