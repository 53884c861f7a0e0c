/* The same for an unsignalled write, late enough for it to take the direct path. */
#include "rig.h"

#include <unistd.h>

void sender(struct side *side) {
    join(side);
    struct ibv_sge data = piece(side, 0, 64);
    for (int count = 0; count < 3; count++) {
        post(side, request(side, IBV_WR_RDMA_WRITE, &data));
        MUST(await(side) == IBV_WC_SUCCESS);
        usleep(10000);
    }
    struct ibv_send_wr unsignalled = request(side, IBV_WR_RDMA_WRITE, &data);
    unsignalled.send_flags = fixed ? IBV_SEND_INLINE : 0;
    data.length = 16;
    post(side, unsignalled); /* here */
    side->buffer[0]++;
    post(side, request(side, IBV_WR_RDMA_WRITE, &data));
    MUST(await(side) == IBV_WC_SUCCESS);
}

void receiver(struct side *side) {
    join(side);
}
