/* For ThreadSanitizer: two threads hand a variable back and forth by messages, and both change another. */
#include "rig.h"

static int handed_over;
static volatile int shared;

static void take_turns(struct side *side, bool is_first) {
    join(side);
    struct ibv_sge data = piece(side, 0, 4000), room = piece(side, 8192, 4000);
    post_receive(side, room);
    post_receive(side, room);
    meet(side);
    for (int turn = is_first; turn < 200 + is_first; turn++) {
        if (turn % 2) {
            handed_over++;
            struct ibv_send_wr message = request(side, IBV_WR_SEND, &data);
            message.send_flags = turn % 8 == 1 ? IBV_SEND_SIGNALED : 0;
            post(side, message);
            if (!fixed)
                shared++;
            continue;
        }
        struct ibv_wc completion = {0};
        while (!(completion.opcode & IBV_WC_RECV))
            MUST(ibv_poll_cq(side->cq, 1, &completion) >= 0 && completion.status == IBV_WC_SUCCESS);
        post_receive(side, room);
    }
}

void sender(struct side *side) {
    take_turns(side, true);
}

void receiver(struct side *side) {
    take_turns(side, false);
}
