/* The region is in another protection domain than the queue pair's. */
#include "rig.h"

void sender(struct side *side) {
    join(side);
    struct ibv_pd *other = ibv_alloc_pd(side->context);
    struct ibv_mr *mr = ibv_reg_mr(fixed ? side->pd : other, side->buffer, 64, 0);
    struct ibv_sge data = {(uintptr_t)side->buffer, 64, mr->lkey};
    post(side, request(side, IBV_WR_RDMA_WRITE, &data)); /* here */
    MUST(await(side) == (fixed ? IBV_WC_SUCCESS : IBV_WC_LOC_PROT_ERR));
    MUST(ibv_dereg_mr(mr) == 0 && ibv_dealloc_pd(other) == 0);
}

void receiver(struct side *side) {
    join(side);
}
