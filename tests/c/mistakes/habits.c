/* No mistake: habits that are unusual, and legal. */
#include "rig.h"

#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define SENDS 4

/* Posts a chain whose last request alone is signalled, and waits for that. */
static void carry_out(struct side *side, struct ibv_send_wr *chain, int count) {
    for (int index = 0; index < count - 1; index++) {
        chain[index].send_flags &= ~IBV_SEND_SIGNALED;
        chain[index].next = &chain[index + 1];
    }
    post(side, chain[0]);
    MUST(await(side) == IBV_WC_SUCCESS);
}

static void forward_what_is_read(struct side *side, struct ibv_sge *data) {
    struct ibv_send_wr chain[] = {request(side, IBV_WR_RDMA_READ, data),
                                  request(side, IBV_WR_SEND, data),
                                  request(side, IBV_WR_SEND, data)};
    chain[1].send_flags |= IBV_SEND_FENCE;
    side->buffer[0] = 1;
    carry_out(side, chain, 3);
    MUST(side->buffer[0] == 0);
}

/* Several times, since the direct path takes a while to open. */
static void read_over_what_is_written(struct side *side, struct ibv_sge *data) {
    for (int count = 0; count < 4; count++) {
        struct ibv_send_wr chain[] = {request(side, IBV_WR_RDMA_WRITE, data),
                                      request(side, IBV_WR_RDMA_READ, data)};
        chain[0].wr.rdma.remote_addr += 64;
        side->buffer[0] = 1;
        carry_out(side, chain, 2);
        MUST(side->buffer[0] == 0);
        usleep(10000);
    }
}

static void change_inline_data_at_once(struct side *side, struct ibv_sge *data) {
    struct ibv_send_wr send = request(side, IBV_WR_SEND, data);
    send.send_flags |= IBV_SEND_INLINE;
    post(side, send);
    side->buffer[0]++;
    MUST(await(side) == IBV_WC_SUCCESS);
}

static void fork_during_a_send(struct side *side, struct ibv_sge *data) {
    post(side, request(side, IBV_WR_SEND, data));
    int status;
    pid_t child = fork();
    if (child == 0)
        exit(0);
    MUST(waitpid(child, &status, 0) == child && status == 0);
    MUST(await(side) == IBV_WC_SUCCESS);
}

/* The write is never polled, and its region goes after the QP. */
static void leave_by_flushing(struct side *side, struct ibv_sge *data) {
    post_receive(side, *data);
    post(side, request(side, IBV_WR_RDMA_WRITE, data));
    struct ibv_qp_attr stop = {.qp_state = IBV_QPS_ERR};
    MUST(ibv_modify_qp(side->qp, &stop, IBV_QP_STATE) == 0);
    post(side, request(side, IBV_WR_SEND, data));
    while (await(side) != IBV_WC_WR_FLUSH_ERR)
        ;
    side->buffer[0]++;
}

void sender(struct side *side) {
    join(side);
    meet(side);
    struct ibv_sge data = piece(side, 0, 16);
    forward_what_is_read(side, &data);
    read_over_what_is_written(side, &data);
    change_inline_data_at_once(side, &data);
    fork_during_a_send(side, &data);
    leave_by_flushing(side, &data);
}

void receiver(struct side *side) {
    side->shares_receives = true;
    join(side);
    for (int count = 0; count < SENDS; count++)
        post_receive(side, piece(side, 1024, 64));
    meet(side);
}
