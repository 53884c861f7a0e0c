/* A read goes into a region without local write access. */
#include "rig.h"

void sender(struct side *side) {
    side->region_access = fixed ? IBV_ACCESS_LOCAL_WRITE : 0;
    join(side);
    struct ibv_sge data = piece(side, 0, 64);
    post(side, request(side, IBV_WR_RDMA_READ, &data)); /* here */
    MUST(await(side) == (fixed ? IBV_WC_SUCCESS : IBV_WC_LOC_PROT_ERR));
}

void receiver(struct side *side) {
    join(side);
}
