/* The peer never moves its queue pair to RTR. */
#include "rig.h"

void sender(struct side *side) {
    allow_no_retry(side);
    join(side); /* here */
    write_unanswered(side);
}

void receiver(struct side *side) {
    side->stays_in_init = !fixed;
    join(side);
    meet(side);
}
