/* A queue pair with its completion queues. */
#pragma once

#include "device.h"

enum { QKEY = 0x11111111, MAX_SPANS = 4, MAX_INLINE = 64, GRH_LENGTH = sizeof(struct ibv_grh) };

/* Zero gives a default. */
struct queue_options {
	enum ibv_qp_type type;
	enum ibv_mtu mtu;
	uint32_t psn;
	/* Makes the first PSN sent differ from the one that the peer expects. */
	uint32_t psn_error;
	int depth;
	int receive_cq_entries;
	/* Remote rights that the queue pair does not grant. */
	int denied;
	int ack_timeout;
	/* Of the most, 7. */
	int fewer_retries;
	/* Of the 7 that stand for no limit. */
	int fewer_rnr_retries;
	struct ibv_srq *srq;
	/* Only requests that ask for a completion get one. */
	bool selective;
	/* Requests are posted with ibv_wr_*, which must offer these operations. */
	uint64_t send_ops;
};

struct queue {
	struct queue_options options;
	struct ibv_qp *qp;
	struct ibv_qp_cap capacity;
	struct ibv_cq *send_cq, *receive_cq;
	/* The receive CQ's. */
	struct ibv_comp_channel *channel;
	struct endpoint { union ibv_gid gid; uint32_t qpn, padding; } peer;
	/* For datagrams. */
	struct ibv_ah *path;
	/* For XRC. */
	uint32_t peer_srq;
};

struct queue create_queue(struct queue_options options);
/* Its two halves. */
struct queue prepare_queue(struct queue_options options);
void add_queue_pair(struct queue *queue);
void destroy_queue(struct queue *queue);

struct endpoint endpoint_of(const struct queue *queue);
/* The attributes that the transition into `state` needs. Returns their mask. */
int transition(const struct queue *queue, enum ibv_qp_state state, struct ibv_qp_attr *attributes);
void move_to(struct queue *queue, enum ibv_qp_state state);
/* Takes every step from RESET to `state`. */
void bring_up(struct queue *queue, struct endpoint peer, enum ibv_qp_state state);
/* Both sides call these. They return when both queue pairs are up. */
void connect_queue(struct queue *queue, enum ibv_qp_state state);
#define CONNECTED(...) connected((struct queue_options){ __VA_ARGS__ })
struct queue connected(struct queue_options options);

enum ibv_qp_state state_of(const struct queue *queue);

/* Waits for the next completion, which must be this one. */
struct ibv_wc expect_completion(struct ibv_cq *cq, uint64_t id, enum ibv_wc_status status);
void expect_no_completion(struct ibv_cq *cq);
/* Waits for the receive CQ's notification, and acknowledges it. */
void expect_notification(const struct queue *queue);
