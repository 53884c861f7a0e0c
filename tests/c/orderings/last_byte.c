/* The receiver takes a message's last byte as the sign that all of it is there. A later write is such a sign. */
#include "rounds.h"

void sender(struct side *side) {
    join(side);
    EACH_ROUND {
        memset(side->buffer, round, DATA + 1);
        start(side, IBV_WR_RDMA_WRITE, 0, 0, DATA, 0);
        start(side, IBV_WR_RDMA_WRITE, FLAG, FLAG, 1, 0);
        finish(side, 2);
        meet(side);
    }
}

void receiver(struct side *side) {
    join(side);
    EACH_ROUND {
        bool is_in_order = !fixed || ibv_query_qp_data_in_order(side->qp, IBV_WR_RDMA_WRITE, 0);
        spin_on(side, is_in_order ? DATA - 1 : FLAG, round);
        MUST(holds(side, 0, round));
        meet(side);
    }
}
