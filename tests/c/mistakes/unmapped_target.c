/* A region is unmapped in the middle of a stream of writes to it. */
#include "rig.h"

#include <sys/mman.h>

void sender(struct side *side) {
    join(side);
    struct ibv_sge data = piece(side, 0, BUFFER_BYTES);
    enum ibv_wc_status status = IBV_WC_SUCCESS;
    for (int count = 0; fixed ? count < 20 : status == IBV_WC_SUCCESS; count++) {
        post(side, request(side, IBV_WR_RDMA_WRITE, &data));
        if (count == 10)
            meet(side);
        status = await(side);
    }
    MUST(status == (fixed ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR));
    if (fixed)
        meet(side);
}

void receiver(struct side *side) {
    join(side); /* here */
    meet(side);
    if (fixed)
        meet(side);
    MUST(munmap(side->buffer, BUFFER_BYTES) == 0);
}
