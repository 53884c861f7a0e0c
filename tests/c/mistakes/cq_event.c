/* A completion event is not acknowledged, so ibv_destroy_cq would never return. */
#include "rig.h"

void sender(struct side *side) {
    join(side);
    struct ibv_sge data = piece(side, 0, 64);
    MUST(ibv_req_notify_cq(side->cq, 0) == 0);
    post(side, request(side, IBV_WR_RDMA_WRITE, &data));
    struct ibv_cq *cq;
    void *context;
    MUST(ibv_get_cq_event(side->channel, &cq, &context) == 0); /* here */
    if (fixed)
        ibv_ack_cq_events(cq, 1);
    MUST(await(side) == IBV_WC_SUCCESS);
    /* The checker keeps the queue in being, and with it the channel. */
    if (!fixed)
        side->channel = NULL;
}

void receiver(struct side *side) {
    join(side);
}
