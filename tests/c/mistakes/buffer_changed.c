/* The next message is written into a buffer whose send has not been polled. */
#include "rig.h"

void sender(struct side *side) {
    join(side);
    meet(side);
    struct ibv_sge data = piece(side, 0, 64);
    for (int count = 0; count < DEPTH; count++) {
        post(side, request(side, IBV_WR_SEND, &data)); /* here */
        if (!fixed)
            side->buffer[63]++;
        MUST(await(side) == IBV_WC_SUCCESS);
        side->buffer[0]++;
    }
}

void receiver(struct side *side) {
    join(side);
    for (int count = 0; count < DEPTH; count++)
        post_receive(side, piece(side, 0, 64));
    meet(side);
}
