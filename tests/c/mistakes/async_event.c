/* An asynchronous event is not acknowledged, and goes with its context. */
#include "rig.h"

void sender(struct side *side) {
    join(side);
    struct ibv_qp_attr drain = {.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1};
    MUST(ibv_modify_qp(side->qp, &drain, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY) == 0);
    struct ibv_async_event event;
    MUST(ibv_get_async_event(side->context, &event) == 0); /* here */
    if (fixed)
        ibv_ack_async_event(&event);
    else
        *side = (struct side){.context = side->context, .socket = side->socket};
}

void receiver(struct side *side) {
    join(side);
}
