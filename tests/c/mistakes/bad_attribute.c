/* A path MTU is given in bytes. */
#include "rig.h"

#include <errno.h>

void sender(struct side *side) {
    join(side);
    struct ibv_qp_attr *next = &side->attributes;
    next->qp_state = IBV_QPS_RESET;
    MUST(ibv_modify_qp(side->qp, next, IBV_QP_STATE) == 0);
    next->qp_state = IBV_QPS_INIT;
    int mask = IBV_QP_STATE | IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS;
    MUST(ibv_modify_qp(side->qp, next, mask) == 0);
    next->qp_state = IBV_QPS_RTR;
    next->path_mtu = fixed ? IBV_MTU_1024 : 1024;
    mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
           IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    MUST(ibv_modify_qp(side->qp, next, mask) == (fixed ? 0 : EINVAL)); /* here */
}

void receiver(struct side *side) {
    join(side);
}
