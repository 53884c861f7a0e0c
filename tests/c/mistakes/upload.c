/* The example of docs/testing-your-code.md, which finds its mistake. */
#include "rig.h"

#include <stdio.h>

#define BLOCK 4096
#define HEADER 16

void sender(struct side *side) {
    join(side);
    for (int offset = 0; offset < BUFFER_BYTES; offset += BLOCK) {
        struct ibv_sge block = piece(side, offset, BLOCK);
        struct ibv_send_wr write = request(side, IBV_WR_RDMA_WRITE, &block), *bad;
        write.wr_id = offset / BLOCK;
        write.wr.rdma.remote_addr += HEADER + offset;
        MUST(ibv_post_send(side->qp, &write, &bad) == 0);
        printf("block %d: %s\n", offset / BLOCK, ibv_wc_status_str(await(side)));
    }
}

void receiver(struct side *side) {
    static char file[HEADER + BUFFER_BYTES];
    side->buffer = file;
    side->buffer_bytes = BUFFER_BYTES;
    join(side);
}
