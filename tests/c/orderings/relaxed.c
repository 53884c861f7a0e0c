/* A flag is written after the data, in a region with relaxed ordering. An atomic or a completion would do. */
#include "rounds.h"

void sender(struct side *side) {
    join(side);
    EACH_ROUND {
        memset(side->buffer, round, DATA + 1);
        start(side, IBV_WR_RDMA_WRITE, 0, 0, DATA, 0);
        struct ibv_sge result = piece(side, SPARE, 8);
        struct ibv_send_wr add = request(side, IBV_WR_ATOMIC_FETCH_AND_ADD, &result);
        add.wr.atomic = (typeof(add.wr.atomic)){side->peer.buffer + FLAG, 2, 0, side->peer.rkey};
        if (!fixed)
            start(side, IBV_WR_RDMA_WRITE, FLAG, FLAG, 1, 0);
        else if (round % 2)
            start(side, IBV_WR_RDMA_WRITE_WITH_IMM, 0, 0, 0, 0);
        else
            post(side, add);
        finish(side, 2);
        meet(side);
    }
}

void receiver(struct side *side) {
    side->region_access |= IBV_ACCESS_RELAXED_ORDERING;
    join(side);
    EACH_ROUND {
        if (fixed && round % 2) {
            post_receive(side, piece(side, 0, 0));
            finish(side, 1);
        } else {
            spin_on(side, FLAG, round);
        }
        MUST(holds(side, 0, round));
        meet(side);
    }
}
