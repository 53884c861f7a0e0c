/* A change to the QP's attributes does not free the buffer of a request that was not polled. */
#include "rig.h"

void sender(struct side *side) {
    join(side);
    MUST(ibv_req_notify_cq(side->cq, 0) == 0);
    struct ibv_sge data = piece(side, 0, 64);
    post(side, request(side, IBV_WR_RDMA_WRITE, &data)); /* here */
    struct ibv_cq *cq;
    void *context;
    MUST(ibv_get_cq_event(side->channel, &cq, &context) == 0);
    ibv_ack_cq_events(cq, 1);
    MUST(ibv_modify_qp(side->qp, &side->attributes, IBV_QP_STATE | IBV_QP_MIN_RNR_TIMER) == 0);
    if (!fixed)
        side->buffer[0]++;
    MUST(await(side) == IBV_WC_SUCCESS);
}

void receiver(struct side *side) {
    join(side);
}
