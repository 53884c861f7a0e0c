/* A signal's handler calls exit in the middle of a report. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "rig.h"

static void end(int signal) {
    exit(0);
}

void sender(struct side *side) {
    join(side);
    int ends[2];
    MUST(signal(SIGPIPE, end) != SIG_ERR && !pipe(ends) && !close(ends[0]));
    MUST(dup2(ends[1], STDERR_FILENO) >= 0);
    ibv_modify_qp(side->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_INIT}, IBV_QP_STATE);
    abort();
}

void receiver(struct side *side) {
    join(side);
}
