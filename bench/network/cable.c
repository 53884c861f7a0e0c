/*
 * cable MEGABITS ROUND_TRIP_MS QUEUE_BYTES
 *
 * Joins two new TUN interfaces, left and right. Each direction has the rate, half the round trip, and a queue that
 * drops at its tail.
 */
#include <err.h>
#include <fcntl.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "../scale/measure.h"

enum { MTU = 1500, SLOTS = 1 << 16, BATCH = 16 };

struct packet {
	double arrival;
	ssize_t length;
	char bytes[MTU];
};

struct direction {
	int from, to;
	double idle_at;
	size_t oldest, count;
	struct packet packets[SLOTS];
};

static struct direction directions[2];
static double seconds_per_byte, delay, longest_wait;

static int make_interface(const char *name)
{
	struct ifreq request = { .ifr_flags = IFF_TUN | IFF_NO_PI };
	int tun = open("/dev/net/tun", O_RDWR | O_NONBLOCK);

	strcpy(request.ifr_name, name);
	if (tun < 0 || ioctl(tun, TUNSETIFF, &request))
		err(1, "%s", name);
	return tun;
}

static void admit(struct direction *it)
{
	for (int taken = 0; taken < BATCH; taken++) {
		struct packet *packet = &it->packets[(it->oldest + it->count) % SLOTS];

		packet->length = read(it->from, packet->bytes, MTU);
		if (packet->length <= 0)
			return;
		double time = now(), end = (it->idle_at > time ? it->idle_at : time) + packet->length * seconds_per_byte;
		if (end - time > longest_wait || it->count == SLOTS - 1)
			continue;
		it->idle_at = end;
		packet->arrival = end + delay;
		it->count++;
	}
}

/* Returns the time until the next packet is due. */
static double deliver(struct direction *it)
{
	for (int given = 0; it->count; given++, it->count--, it->oldest = (it->oldest + 1) % SLOTS) {
		struct packet *packet = &it->packets[it->oldest];
		double wait = packet->arrival - now();

		if (wait > 0 || given == BATCH)
			return wait > 0 ? wait : 0;
		if (write(it->to, packet->bytes, packet->length) < 0)
			warn("a packet is lost");
	}
	return 0.5;
}

int main(int count, char **words)
{
	if (count != 4)
		errx(2, "usage: cable MEGABITS ROUND_TRIP_MS QUEUE_BYTES");
	seconds_per_byte = 8e-6 / atof(words[1]);
	delay = atof(words[2]) / 2e3;
	longest_wait = atof(words[3]) * seconds_per_byte;
	directions[0].from = directions[1].to = make_interface("left");
	directions[1].from = directions[0].to = make_interface("right");
	prctl(PR_SET_TIMERSLACK, 20000);
	puts("ready");
	fflush(stdout);

	struct pollfd ends[] = { { directions[0].from, POLLIN }, { directions[1].from, POLLIN } };
	for (;;) {
		double first = deliver(&directions[0]), second = deliver(&directions[1]);
		struct timespec wait = { .tv_nsec = (first < second ? first : second) * 1e9 };

		ppoll(ends, 2, &wait, NULL);
		for (int end = 0; end < 2; end++)
			if (ends[end].revents)
				admit(&directions[end]);
	}
}
