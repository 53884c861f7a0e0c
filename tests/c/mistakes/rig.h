/* Two connected sides for a program that makes one mistake, or with the word "fixed", does not.
 *
 * Usage: PROGRAM [fixed] [threads | unchecked-receiver]
 * The sides are two processes, or two threads. Each program marks the line that the checker must
 * name with the comment "here". */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

#define BUFFER_BYTES 16384
#define DEPTH 8
#define MUST(condition) ((condition) ? (void)0 : fail(#condition, __FILE__, __LINE__))

struct address {
    union ibv_gid gid;
    uint32_t qpn, psn, rkey;
    uint64_t buffer;
};

struct side {
    /* These have good values, which a side may change before `join`. */
    enum ibv_qp_type type;
    int cq_entries, region_access;
    bool shares_receives;
    char *buffer;
    size_t buffer_bytes;
    struct ibv_qp_attr attributes;
    /* These change what the other side has said. */
    int psn_error, qpn_error, gid_error, gid_network;
    bool stays_in_init;

    struct ibv_context *context;
    struct ibv_comp_channel *channel;
    struct ibv_pd *pd;
    struct ibv_cq *cq;
    struct ibv_srq *srq;
    struct ibv_qp *qp;
    struct ibv_ah *ah;
    struct ibv_mr *mr;
    struct address peer;
    int socket;
};

/* The program's two halves. Each is followed by `leave`. */
void sender(struct side *);
void receiver(struct side *);

extern bool fixed;

_Noreturn void fail(const char *condition, const char *file, int line);
/* Makes the objects, and connects to the other side. */
void join(struct side *);
/* Meets the other side, and destroys whatever is not null. */
void leave(struct side *);
/* Returns when the other side has called it too. */
void meet(struct side *);
/* Like `meet`, and by then each device has seen what the other has sent. */
void catch_up(struct side *);
struct ibv_sge piece(struct side *, int offset, uint32_t length);
/* A signalled request with wr_id 7, for the start of the peer's buffer. */
struct ibv_send_wr request(struct side *, enum ibv_wr_opcode, struct ibv_sge *);
void post(struct side *, struct ibv_send_wr);
void post_receive(struct side *, struct ibv_sge);
enum ibv_wc_status await(struct side *);
/* Before `join`. The first timeout then fails a request, and unless `fixed`, it comes soon. */
void allow_no_retry(struct side *);
/* Meets the other side and writes to it. Unless `fixed`, the retries must run out. */
void write_unanswered(struct side *);
