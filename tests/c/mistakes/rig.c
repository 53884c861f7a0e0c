#include "rig.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define FIRST_PSN 1000
#define QKEY 0x1111
#define REMOTE (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)

bool fixed;

void fail(const char *condition, const char *file, int line) {
    fprintf(stderr, "FAILED at %s, line %d: %s (%s)\n", file, line, condition, strerror(errno));
    exit(1);
}

static void swap(struct side *side, void *ours, void *theirs, ssize_t length) {
    MUST(write(side->socket, ours, length) == length);
    MUST(read(side->socket, theirs, length) == length);
}

void meet(struct side *side) {
    char byte = 0;
    swap(side, &byte, &byte, 1);
}

static void create_objects(struct side *side) {
    struct ibv_device **devices = ibv_get_device_list(NULL);
    MUST(devices && (side->context = ibv_open_device(devices[0])));
    ibv_free_device_list(devices);
    MUST(side->pd = ibv_alloc_pd(side->context));
    MUST(side->channel = ibv_create_comp_channel(side->context));
    MUST(side->cq = ibv_create_cq(side->context, side->cq_entries, NULL, side->channel, 0));
    MUST(side->mr = ibv_reg_mr(side->pd, side->buffer, side->buffer_bytes, side->region_access));
    struct ibv_srq_init_attr shared = {.attr = {.max_wr = DEPTH, .max_sge = 2}};
    MUST(!side->shares_receives || (side->srq = ibv_create_srq(side->pd, &shared)));
    struct ibv_qp_init_attr setup = {
        .send_cq = side->cq, .recv_cq = side->cq, .srq = side->srq, .qp_type = side->type,
        .cap = {.max_send_wr = DEPTH, .max_recv_wr = DEPTH, .max_send_sge = 2, .max_recv_sge = 2},
    };
    MUST(side->qp = ibv_create_qp(side->pd, &setup));
}

static void move(struct side *side, enum ibv_qp_state state, int common, int rc, int ud) {
    side->attributes.qp_state = state;
    int mask = IBV_QP_STATE | common | (side->type == IBV_QPT_RC ? rc : ud);
    MUST(ibv_modify_qp(side->qp, &side->attributes, mask) == 0);
}

void join(struct side *side) {
    create_objects(side);
    struct address ours = {.qpn = side->qp->qp_num, .psn = FIRST_PSN, .rkey = side->mr->rkey,
                           .buffer = (uintptr_t)side->buffer};
    MUST(ibv_query_gid(side->context, 1, 0, &ours.gid) == 0);
    swap(side, &ours, &side->peer, sizeof ours);
    struct ibv_qp_attr *attributes = &side->attributes;
    attributes->ah_attr.grh.dgid = side->peer.gid;
    attributes->dest_qp_num = side->peer.qpn ^ side->qpn_error;
    attributes->ah_attr.grh.dgid.raw[15] += side->gid_error;
    if (side->gid_network)
        attributes->ah_attr.grh.dgid.raw[12] = side->gid_network;
    attributes->rq_psn = side->peer.psn + side->psn_error;
    MUST(side->type == IBV_QPT_RC || (side->ah = ibv_create_ah(side->pd, &attributes->ah_attr)));
    move(side, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT, IBV_QP_ACCESS_FLAGS, IBV_QP_QKEY);
    if (side->stays_in_init)
        return meet(side);
    move(side, IBV_QPS_RTR, 0,
         IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
             IBV_QP_MIN_RNR_TIMER, 0);
    move(side, IBV_QPS_RTS, IBV_QP_SQ_PSN,
         IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC, 0);
    meet(side);
}

struct ibv_sge piece(struct side *side, int offset, uint32_t length) {
    return (struct ibv_sge){(uintptr_t)side->buffer + offset, length, side->mr->lkey};
}

struct ibv_send_wr request(struct side *side, enum ibv_wr_opcode opcode, struct ibv_sge *list) {
    struct ibv_send_wr made = {.wr_id = 7, .sg_list = list, .num_sge = 1, .opcode = opcode,
                               .send_flags = IBV_SEND_SIGNALED};
    if (side->type == IBV_QPT_UD) {
        made.wr.ud.ah = side->ah;
        made.wr.ud.remote_qpn = side->peer.qpn;
        made.wr.ud.remote_qkey = QKEY;
    } else {
        made.wr.rdma.remote_addr = side->peer.buffer;
        made.wr.rdma.rkey = side->peer.rkey;
    }
    return made;
}

void post(struct side *side, struct ibv_send_wr made) {
    struct ibv_send_wr *bad;
    MUST(ibv_post_send(side->qp, &made, &bad) == 0);
}

void post_receive(struct side *side, struct ibv_sge room) {
    struct ibv_recv_wr made = {.wr_id = 9, .sg_list = &room, .num_sge = 1}, *bad;
    MUST(!(side->srq ? ibv_post_srq_recv(side->srq, &made, &bad) : ibv_post_recv(side->qp, &made, &bad)));
}

enum ibv_wc_status await(struct side *side) {
    struct ibv_wc completion;
    int count;
    while ((count = ibv_poll_cq(side->cq, 1, &completion)) == 0)
        usleep(200);
    MUST(count == 1);
    return completion.status;
}

void allow_no_retry(struct side *side) {
    side->attributes.timeout = fixed ? 19 : 14;
    side->attributes.retry_cnt = 0;
}

void write_unanswered(struct side *side) {
    meet(side);
    struct ibv_sge data = piece(side, 0, 64);
    post(side, request(side, IBV_WR_RDMA_WRITE, &data));
    MUST(await(side) == (fixed ? IBV_WC_SUCCESS : IBV_WC_RETRY_EXC_ERR));
}

void leave(struct side *side) {
    meet(side);
    MUST(!side->qp || ibv_destroy_qp(side->qp) == 0);
    MUST(!side->srq || ibv_destroy_srq(side->srq) == 0);
    MUST(!side->ah || ibv_destroy_ah(side->ah) == 0);
    MUST(!side->mr || ibv_dereg_mr(side->mr) == 0);
    MUST(!side->cq || ibv_destroy_cq(side->cq) == 0);
    MUST(!side->channel || ibv_destroy_comp_channel(side->channel) == 0);
    MUST(!side->pd || ibv_dealloc_pd(side->pd) == 0);
    MUST(!side->context || ibv_close_device(side->context) == 0);
}

static void run(void (*half)(struct side *), int socket) {
    struct side side = {
        .type = IBV_QPT_RC, .cq_entries = 2 * DEPTH, .socket = socket,
        .buffer = mmap(NULL, BUFFER_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0),
        .buffer_bytes = BUFFER_BYTES,
        .region_access = IBV_ACCESS_LOCAL_WRITE | REMOTE,
        .attributes = {
            .port_num = 1, .qp_access_flags = REMOTE, .qkey = QKEY, .path_mtu = IBV_MTU_1024,
            .sq_psn = FIRST_PSN, .max_rd_atomic = DEPTH, .max_dest_rd_atomic = DEPTH,
            .min_rnr_timer = 14, .timeout = 19, .retry_cnt = 7, .rnr_retry = 7,
            .ah_attr = {.is_global = 1, .port_num = 1, .grh.hop_limit = 1},
        },
    };
    half(&side);
    leave(&side);
}

static void write_nothing(struct side *side) {
    join(side);
    struct ibv_sge nothing = piece(side, 0, 0);
    post(side, request(side, IBV_WR_RDMA_WRITE, &nothing));
    MUST(await(side) == IBV_WC_SUCCESS);
}

void catch_up(struct side *side) {
    run(write_nothing, side->socket);
}

static void *run_receiver(void *socket) {
    run(receiver, *(int *)socket);
    return NULL;
}

int main(int count, char **words) {
    fixed = count > 1 && strcmp(words[1], "fixed") == 0;
    int sockets[2];
    MUST(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets) == 0);
    if (strcmp(words[count - 1], "threads") == 0) {
        pthread_t thread;
        MUST(pthread_create(&thread, NULL, run_receiver, &sockets[1]) == 0);
        run(sender, sockets[0]);
        return pthread_join(thread, NULL);
    }
    if (fork() == 0) {
        close(sockets[0]);
        if (strcmp(words[count - 1], "unchecked-receiver") == 0)
            unsetenv("SOFTRDMA_CHECK");
        run_receiver(&sockets[1]);
        return 0;
    }
    close(sockets[1]);
    run(sender, sockets[0]);
    /* Like many test runners, this ignores its child's status. */
    return wait(NULL) < 0;
}
