/* The peer's process has no queue pair with the number. */
#include "rig.h"

void sender(struct side *side) {
    side->qpn_error = fixed ? 0 : 0x2000;
    allow_no_retry(side);
    join(side); /* here */
    write_unanswered(side);
}

void receiver(struct side *side) {
    join(side);
    meet(side);
}
