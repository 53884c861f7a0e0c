/* The path MTU is a constant, and above the port's. That works on one host. */
#include "rig.h"

void sender(struct side *side) {
    side->attributes.path_mtu = fixed ? IBV_MTU_1024 : IBV_MTU_2048;
    join(side); /* here */
    struct ibv_sge data = piece(side, 0, 1100);
    post(side, request(side, IBV_WR_RDMA_WRITE, &data));
    MUST(await(side) == IBV_WC_SUCCESS);
}

void receiver(struct side *side) {
    side->attributes.path_mtu = fixed ? IBV_MTU_1024 : IBV_MTU_2048;
    join(side);
}
