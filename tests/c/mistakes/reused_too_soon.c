/* A buffer is reused before the answer comes. After it, that needs no completion. */
#include "rig.h"

void sender(struct side *side) {
    join(side);
    post_receive(side, piece(side, 64, 64));
    meet(side);
    struct ibv_sge data = piece(side, 0, 64);
    struct ibv_send_wr question = request(side, IBV_WR_SEND, &data);
    question.send_flags = 0;
    post(side, question); /* here */
    if (!fixed)
        side->buffer[0]++;
    meet(side);
    MUST(await(side) == IBV_WC_SUCCESS);
    side->buffer[1]++;
    post(side, request(side, IBV_WR_RDMA_WRITE, &data));
    MUST(await(side) == IBV_WC_SUCCESS);
}

void receiver(struct side *side) {
    join(side);
    post_receive(side, piece(side, 0, 64));
    meet(side);
    MUST(await(side) == IBV_WC_SUCCESS);
    meet(side);
    struct ibv_sge data = piece(side, 0, 64);
    post(side, request(side, IBV_WR_SEND, &data));
    MUST(await(side) == IBV_WC_SUCCESS);
}
