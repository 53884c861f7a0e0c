/* A receive is posted a moment late, and the sender recovers. */
#include "rig.h"

void sender(struct side *side) {
    join(side);
    meet(side);
    struct ibv_sge data = piece(side, 0, 64);
    post(side, request(side, IBV_WR_SEND, &data));
    catch_up(side);
    MUST(await(side) == IBV_WC_SUCCESS);
}

void receiver(struct side *side) {
    join(side);
    if (fixed)
        post_receive(side, piece(side, 0, 64));
    meet(side);
    catch_up(side);
    if (!fixed)
        post_receive(side, piece(side, 0, 64)); /* here */
    MUST(await(side) == IBV_WC_SUCCESS);
}
