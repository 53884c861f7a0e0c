/* The peer is connected to another queue pair. */
#include "rig.h"

void sender(struct side *side) {
    allow_no_retry(side);
    join(side); /* here */
    write_unanswered(side);
}

void receiver(struct side *side) {
    side->qpn_error = fixed ? 0 : 0x2000;
    join(side);
    meet(side);
}
