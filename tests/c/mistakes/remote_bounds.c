/* A write runs past the end of the peer's region. */
#include "rig.h"

void sender(struct side *side) {
    join(side);
    struct ibv_sge data = piece(side, 0, 64);
    side->peer.buffer += BUFFER_BYTES - (fixed ? 64 : 40);
    post(side, request(side, IBV_WR_RDMA_WRITE, &data));
    MUST(await(side) == (fixed ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR));
}

void receiver(struct side *side) {
    join(side); /* here */
}
