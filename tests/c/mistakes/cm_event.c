/* An event of librdmacm is not acknowledged, so rdma_destroy_id would never return. */
#include "rig.h"

#include <rdma/rdma_cma.h>

void sender(struct side *side) {
    struct rdma_event_channel *channel = rdma_create_event_channel();
    struct rdma_cm_id *id;
    MUST(channel && rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) == 0);
    struct sockaddr_in here = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    MUST(rdma_resolve_addr(id, NULL, (struct sockaddr *)&here, 10000) == 0);
    struct rdma_cm_event *event;
    MUST(rdma_get_cm_event(channel, &event) == 0); /* here */
    if (fixed)
        rdma_ack_cm_event(event);
    MUST(rdma_destroy_id(id) == 0);
    rdma_destroy_event_channel(channel);
}

void receiver(struct side *side) {
    (void)side;
}
