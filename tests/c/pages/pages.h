/* These cases need softrdma's --share-pages. */
#pragma once

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/request.h"

#define PAGE ((size_t)getpagesize())
#define PAGES(count) ((count) * PAGE)

/* Anonymous memory that holds `fill`'s pattern. */
uint8_t *new_pages(size_t count);
void fill(uint8_t *bytes, size_t length);
/* The pattern depends on the distance from `bytes` alone, and repeats with each page. */
bool is_filled(const uint8_t *bytes, size_t length);
bool is_zero(const uint8_t *bytes, size_t length);

struct ibv_mr *expose(void *start, size_t length);
void withdraw(struct ibv_mr *mr);

/* The memory that the file of shared pages takes. */
size_t stored_bytes(void);
int mapping_count(void);

/* Both sides call this. The client writes `value` at the server's `target`, and reads it back. */
void write_word(const struct queue *queue, const struct ibv_mr *mr, void *target, uint64_t value);
/* The client's part of that. */
void write_and_read(const struct queue *queue, struct remote target, uint64_t value);

/* Makes a system call fail in this thread, and in those that it starts. */
void forbid(int call);
void expect_success(pid_t child);
