#include "pages.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

static uint8_t pattern(size_t index)
{
	return index % 4096 % 251 + 1;
}

uint8_t *new_pages(size_t count)
{
	/* With a readable page on each side, it is a mapping of its own, and has no guard as a stack does. */
	uint8_t *bytes = mmap(NULL, PAGES(count + 2), PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK(bytes != MAP_FAILED && !mprotect(bytes + PAGE, PAGES(count), PROT_READ | PROT_WRITE));
	fill(bytes + PAGE, PAGES(count));
	return bytes + PAGE;
}

void fill(uint8_t *bytes, size_t length)
{
	for (size_t index = 0; index < length; index++)
		bytes[index] = pattern(index);
}

bool is_filled(const uint8_t *bytes, size_t length)
{
	while (length && bytes[length - 1] == pattern(length - 1))
		length--;
	return !length;
}

bool is_zero(const uint8_t *bytes, size_t length)
{
	return !bytes[0] && !memcmp(bytes, bytes + 1, length - 1);
}

struct ibv_mr *expose(void *start, size_t length)
{
	struct ibv_mr *mr = ibv_reg_mr(device.pd, start, length, FULL_ACCESS);
	CHECK(mr);
	return mr;
}

void withdraw(struct ibv_mr *mr)
{
	CHECK_EQ(ibv_dereg_mr(mr), 0);
}

size_t stored_bytes(void)
{
	for (int fd = 0; fd < 256; fd++) {
		char path[32], name[64] = "";
		struct stat status;
		snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
		if (readlink(path, name, sizeof name - 1) > 0 && strstr(name, "softrdma-pages") && !fstat(fd, &status))
			return status.st_blocks * 512;
	}
	FAIL("there is no file of shared pages");
}

int mapping_count(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	CHECK(maps);
	int count = 0;
	for (int byte; (byte = getc_unlocked(maps)) != EOF;)
		count += byte == '\n';
	fclose(maps);
	return count;
}

void write_and_read(const struct queue *queue, struct remote target, uint64_t value)
{
	static uint64_t words[2];
	static struct ibv_mr *mr;
	mr = mr ?: expose(words, sizeof words);
	struct region region = { .bytes = (void *)words, .mr = mr, .peer = target };
	struct request requests[] = { transfer(IBV_WR_RDMA_WRITE, 0, 0, 8), transfer(IBV_WR_RDMA_READ, 8, 0, 8) };
	words[0] = value;
	EACH(request, requests) {
		CHECK_EQ(post_request(queue, &region, request), 0);
		expect_sent(queue, request);
	}
	CHECK_EQ(words[1], value);
}

void write_word(const struct queue *queue, const struct ibv_mr *mr, void *target, uint64_t value)
{
	struct remote remote = { (uintptr_t)target, mr->rkey };
	swap(&remote, sizeof remote);
	/* A queue pair's first request takes the ring. */
	for (int turn = 0; IS_CLIENT && turn < 2; turn++)
		write_and_read(queue, remote, turn ? value : ~value);
	meet();
	CHECK(IS_CLIENT || !memcmp(target, &value, sizeof value));
}

void forbid(int call)
{
	struct sock_filter steps[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	CHECK(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ COUNT(steps), steps }));
}

void expect_success(pid_t child)
{
	int status;
	CHECK_EQ(waitpid(child, &status, 0), child);
	CHECK_EQ(status, 0);
}
