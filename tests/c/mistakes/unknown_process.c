/* No process has ever had the peer's number. */
#include "rig.h"

void sender(struct side *side) {
    side->qpn_error = fixed ? 0 : 0x400000;
    allow_no_retry(side);
    join(side); /* here */
    write_unanswered(side);
}

void receiver(struct side *side) {
    join(side);
    meet(side);
}
