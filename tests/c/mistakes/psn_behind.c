/* It is behind by one, so the first write seems to succeed and does nothing. */
#include "rig.h"

void sender(struct side *side) {
    join(side);
    struct ibv_sge data = piece(side, 0, 64);
    post(side, request(side, IBV_WR_RDMA_WRITE, &data));
    MUST(await(side) == IBV_WC_SUCCESS);
}

void receiver(struct side *side) {
    side->psn_error = fixed ? 0 : 1;
    join(side); /* here */
}
