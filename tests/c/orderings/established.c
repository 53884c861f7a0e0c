/* A server takes it for granted that the ESTABLISHED event comes before the first message. */
#include "rounds.h"

#include <arpa/inet.h>
#include <poll.h>
#include <rdma/rdma_verbs.h>

static struct ibv_qp_init_attr setup = {.cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1};

static struct sockaddr *address(void) {
    static __thread struct sockaddr_in made;
    made = (struct sockaddr_in){AF_INET, htons(7471), {htonl(INADDR_LOOPBACK)}};
    return (struct sockaddr *)&made;
}

static struct rdma_cm_id *expect(struct rdma_event_channel *channel, enum rdma_cm_event_type type) {
    struct rdma_cm_event *event;
    MUST(rdma_get_cm_event(channel, &event) == 0 && event->event == type);
    struct rdma_cm_id *id = event->id;
    rdma_ack_cm_event(event);
    return id;
}

void sender(struct side *side) {
    struct ibv_wc completion;
    EACH_ROUND {
        struct rdma_cm_id *id;
        meet(side);
        MUST(rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP) == 0 && rdma_resolve_addr(id, NULL, address(), 9000) == 0);
        struct ibv_qp_init_attr wanted = setup;
        MUST(rdma_resolve_route(id, 9000) == 0 && rdma_create_qp(id, NULL, &wanted) == 0);
        MUST(rdma_connect(id, NULL) == 0 && rdma_post_sendv(id, NULL, NULL, 0, 0) == 0);
        MUST(rdma_get_send_comp(id, &completion) == 1 && completion.status == IBV_WC_SUCCESS);
        meet(side);
        meet(side);
        rdma_destroy_ep(id);
    }
}

void receiver(struct side *side) {
    struct rdma_event_channel *channel = rdma_create_event_channel();
    struct rdma_cm_id *listener;
    struct ibv_wc completion;
    MUST(rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP) == 0);
    MUST(rdma_bind_addr(listener, address()) == 0 && rdma_listen(listener, 1) == 0);
    EACH_ROUND {
        meet(side);
        struct rdma_cm_id *id = expect(channel, RDMA_CM_EVENT_CONNECT_REQUEST);
        struct ibv_qp_init_attr wanted = setup;
        MUST(rdma_create_qp(id, NULL, &wanted) == 0 && rdma_post_recvv(id, NULL, NULL, 0) == 0);
        MUST(rdma_accept(id, NULL) == 0 && rdma_get_recv_comp(id, &completion) == 1);
        MUST(fixed || poll(&(struct pollfd){channel->fd, POLLIN, 0}, 1, 1) == 1);
        expect(channel, RDMA_CM_EVENT_ESTABLISHED);
        meet(side);
        rdma_destroy_ep(id);
        meet(side);
    }
    rdma_destroy_id(listener);
    rdma_destroy_event_channel(channel);
}
