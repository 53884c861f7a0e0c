/* No request is signalled, so the send queue never frees a slot. */
#include "rig.h"

#include <errno.h>

void sender(struct side *side) {
    join(side);
    struct ibv_sge data = piece(side, 0, 64);
    for (int count = 1; count <= 3 * DEPTH; count++) {
        struct ibv_send_wr write = request(side, IBV_WR_RDMA_WRITE, &data), *bad;
        write.send_flags = fixed && count % DEPTH == 0 ? IBV_SEND_SIGNALED : 0;
        int error = ibv_post_send(side->qp, &write, &bad); /* here */
        MUST(error == (fixed || count <= DEPTH ? 0 : ENOMEM));
        /* A queue that is merely full is no mistake. */
        if (write.send_flags && ibv_post_send(side->qp, &write, &bad) == 0)
            MUST(await(side) == IBV_WC_SUCCESS);
        if (write.send_flags)
            MUST(await(side) == IBV_WC_SUCCESS);
    }
}

void receiver(struct side *side) {
    join(side);
}
