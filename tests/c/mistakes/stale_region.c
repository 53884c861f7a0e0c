/* A registration cache goes by the address, and misses that the memory there is new. */
#include "rig.h"

#include <sys/mman.h>

void sender(struct side *side) {
    join(side);
    int flags = MAP_PRIVATE | MAP_ANON | MAP_FIXED;
    MUST(mmap(side->buffer, BUFFER_BYTES, PROT_READ | PROT_WRITE, flags, -1, 0) == side->buffer);
    if (fixed) {
        MUST(ibv_dereg_mr(side->mr) == 0);
        MUST(side->mr = ibv_reg_mr(side->pd, side->buffer, BUFFER_BYTES, side->region_access));
    }
    struct ibv_sge data = piece(side, 0, 64);
    post(side, request(side, IBV_WR_RDMA_WRITE, &data)); /* here */
    MUST(await(side) == (fixed ? IBV_WC_SUCCESS : IBV_WC_LOC_PROT_ERR));
}

void receiver(struct side *side) {
    join(side);
}
