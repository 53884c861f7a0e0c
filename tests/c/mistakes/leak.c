/* Three completion queues are never destroyed. */
#include "rig.h"

void sender(struct side *side) {
    join(side);
    for (int count = 0; count < 3; count++) {
        struct ibv_cq *cq = ibv_create_cq(side->context, 1, NULL, NULL, 0); /* here */
        MUST(cq && (!fixed || ibv_destroy_cq(cq) == 0));
    }
}

void receiver(struct side *side) {
    join(side);
}
