/* A request has three SGEs, on a queue pair made for two. */
#include "rig.h"

#include <errno.h>

void sender(struct side *side) {
    join(side);
    struct ibv_sge list[] = {piece(side, 0, 8), piece(side, 8, 8), piece(side, 16, 8)};
    struct ibv_send_wr write = request(side, IBV_WR_RDMA_WRITE, list), *bad;
    write.num_sge = fixed ? 2 : 3;
    MUST(ibv_post_send(side->qp, &write, &bad) == (fixed ? 0 : EINVAL)); /* here */
    MUST(!fixed || await(side) == IBV_WC_SUCCESS);
}

void receiver(struct side *side) {
    join(side);
}
