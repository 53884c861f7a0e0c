/* The peer was given a GID that is not the sender's. */
#include "rig.h"

void sender(struct side *side) {
    allow_no_retry(side);
    join(side); /* here */
    write_unanswered(side);
}

void receiver(struct side *side) {
    side->gid_error = fixed ? 0 : 1;
    join(side);
    meet(side);
}
