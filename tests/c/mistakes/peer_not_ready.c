/* The peer never moves its queue pair to RTR. */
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
    side->stays_in_init = !fixed;
    join(side);
    meet(side);
}
