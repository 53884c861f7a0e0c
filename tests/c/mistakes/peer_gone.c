/* The peer destroys its queue pair, which is no mistake of the sender. */
#include "rig.h"

void sender(struct side *side) {
    allow_no_retry(side);
    join(side); /* here */
    write_unanswered(side);
}

void receiver(struct side *side) {
    join(side);
    if (!fixed) {
        MUST(ibv_destroy_qp(side->qp) == 0);
        side->qp = NULL;
    }
    meet(side);
}
