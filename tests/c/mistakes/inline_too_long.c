/* More data is inline than the queue pair has room for. */
#include "rig.h"

#include <errno.h>

void sender(struct side *side) {
    join(side);
    struct ibv_sge data = piece(side, 0, 512);
    struct ibv_send_wr write = request(side, IBV_WR_RDMA_WRITE, &data), *bad;
    if (!fixed)
        write.send_flags |= IBV_SEND_INLINE;
    MUST(ibv_post_send(side->qp, &write, &bad) == (fixed ? 0 : EINVAL)); /* here */
    MUST(!fixed || await(side) == IBV_WC_SUCCESS);
}

void receiver(struct side *side) {
    join(side);
}
