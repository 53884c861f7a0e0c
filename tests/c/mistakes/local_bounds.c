/* An SGE starts before its region. */
#include "rig.h"

void sender(struct side *side) {
    join(side);
    struct ibv_sge data = piece(side, fixed ? 0 : -8, 64);
    post(side, request(side, IBV_WR_RDMA_WRITE, &data)); /* here */
    MUST(await(side) == (fixed ? IBV_WC_SUCCESS : IBV_WC_LOC_PROT_ERR));
}

void receiver(struct side *side) {
    join(side);
}
