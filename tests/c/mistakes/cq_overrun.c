/* More requests complete than the completion queue holds. */
#include "rig.h"

void sender(struct side *side) {
    side->type = IBV_QPT_UD;
    side->cq_entries = fixed ? DEPTH : 2;
    join(side); /* here */
    meet(side);
    struct ibv_sge data = piece(side, 0, 64);
    for (int count = 0; count < 3; count++)
        post(side, request(side, IBV_WR_SEND, &data));
}

void receiver(struct side *side) {
    side->type = IBV_QPT_UD;
    join(side);
    for (int count = 0; count < 3; count++)
        post_receive(side, piece(side, 0, 40 + 64));
    meet(side);
}
