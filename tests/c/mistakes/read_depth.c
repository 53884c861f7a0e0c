/* The sender has more reads outstanding than the receiver allows. */
#include "rig.h"

void sender(struct side *side) {
    side->attributes.max_rd_atomic = fixed ? 2 : DEPTH;
    join(side);
    struct ibv_sge data = piece(side, 0, 64);
    for (int round = 0; round < 8; round++) {
        for (int count = 0; count < DEPTH; count++)
            post(side, request(side, IBV_WR_RDMA_READ, &data));
        for (int count = 0; count < DEPTH; count++)
            MUST(await(side) == IBV_WC_SUCCESS);
    }
}

void receiver(struct side *side) {
    side->attributes.max_dest_rd_atomic = 2;
    join(side); /* here */
}
