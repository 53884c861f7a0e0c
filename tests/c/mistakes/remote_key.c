/* The rkey is converted from network order once too often. */
#include "rig.h"

#include <byteswap.h>

void sender(struct side *side) {
    join(side);
    struct ibv_sge data = piece(side, 0, 64);
    /* A key that reads the same both ways would work. */
    uint32_t swapped = bswap_32(side->peer.rkey);
    if (!fixed)
        side->peer.rkey = swapped == side->peer.rkey ? 0 : swapped;
    post(side, request(side, IBV_WR_RDMA_WRITE, &data)); /* here */
    MUST(await(side) == (fixed ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR));
}

void receiver(struct side *side) {
    join(side);
}
