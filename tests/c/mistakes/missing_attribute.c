/* The step to INIT lacks two attributes. */
#include "rig.h"

#include <errno.h>

void sender(struct side *side) {
    join(side);
    side->attributes.qp_state = IBV_QPS_RESET;
    MUST(ibv_modify_qp(side->qp, &side->attributes, IBV_QP_STATE) == 0);
    side->attributes.qp_state = IBV_QPS_INIT;
    int mask = IBV_QP_STATE | IBV_QP_PORT | (fixed ? IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS : 0);
    MUST(ibv_modify_qp(side->qp, &side->attributes, mask) == (fixed ? 0 : EINVAL)); /* here */
}

void receiver(struct side *side) {
    join(side);
}
