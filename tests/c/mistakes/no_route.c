/* A loopback GID is to reach another host. */
#include "rig.h"

void sender(struct side *side) {
    side->attributes.timeout = fixed ? 19 : 14;
    side->attributes.retry_cnt = 0;
    side->gid_network = fixed ? 0 : 10;
    join(side); /* here */
    struct ibv_sge data = piece(side, 0, 64);
    post(side, request(side, IBV_WR_RDMA_WRITE, &data));
    MUST(await(side) == (fixed ? IBV_WC_SUCCESS : IBV_WC_RETRY_EXC_ERR));
}

void receiver(struct side *side) {
    join(side);
}
