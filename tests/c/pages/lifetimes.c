/* Pages stay shared for as long as a region has them, and then are as they were. */
#include <malloc.h>
#include <stdio.h>

#include "pages.h"

CASE(deregistered_pages_are_private_and_one_mapping_again)
{
	/* Long enough to move in several steps. */
	size_t length = 20 << 20;
	uint8_t *bytes = new_pages(length / PAGE);
	struct ibv_mr *mr = expose(bytes + PAGE, length - PAGES(2));
	CHECK_EQ(shared_bytes(bytes, length), length - PAGES(2));
	CHECK_EQ(stored_bytes(), length - PAGES(2));
	withdraw(mr);
	CHECK_EQ(stored_bytes(), 0);
	CHECK((bytes = mremap(bytes, length, 2 * length, MREMAP_MAYMOVE)) != MAP_FAILED);
	CHECK(is_filled(bytes, length) && is_zero(bytes + length, length));
	CHECK(!madvise(bytes, length, MADV_DONTNEED) && is_zero(bytes, length));
	CHECK(!madvise(bytes, length, MADV_FREE));
}

CASE(a_protection_that_changed_meanwhile_is_kept)
{
	uint8_t *bytes = new_pages(3);
	struct ibv_mr *mr = expose(bytes, PAGES(3));
	CHECK(!mprotect(bytes + PAGE, PAGE, PROT_READ));
	withdraw(mr);
	CHECK(!shared_bytes(bytes, PAGES(3)) && is_filled(bytes, PAGES(3)));
	for (int page = 0; page < 3; page++)
		CHECK_EQ(!madvise(bytes + PAGES(page), PAGE, MADV_POPULATE_WRITE), page != 1);
}

CASE(overlapping_regions_share_exactly_their_pages)
{
	enum { COUNT = 48, REGIONS = 6 };
	struct queue queue = CONNECTED();
	uint8_t *bytes = new_pages(COUNT), *model = new_pages(COUNT);
	struct ibv_mr *mrs[REGIONS] = { expose(bytes, PAGES(COUNT)) };
	uint64_t seed = 1;
	for (int turn = 1; turn <= 300; turn++) {
		step("turn %d", turn);
		struct ibv_mr **mr = &mrs[turn % REGIONS];
		size_t first = next_random(&seed) % COUNT, count = 1 + next_random(&seed) % (COUNT - first);
		if (*mr && turn % 5 == 0) {
			CHECK(!ibv_rereg_mr(*mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, bytes + PAGES(first), PAGES(count), 0));
		} else {
			struct ibv_mr *old = *mr;
			*mr = expose(bytes + PAGES(first), PAGES(count));
			CHECK(!old || !ibv_dereg_mr(old));
		}
		CHECK_EQ(shared_bytes(bytes + PAGES(first), PAGE), PAGE);
		size_t offset = PAGES(first) + next_random(&seed) % (PAGES(count) - 8);
		write_word(&queue, *mr, bytes + offset, seed);
		if (IS_SERVER)
			memcpy(model + offset, &seed, sizeof seed);
		CHECK(!memcmp(bytes, model, PAGES(COUNT)));
		CHECK_EQ(stored_bytes(), shared_bytes(bytes, PAGES(COUNT)));
	}
	EACH(mr, mrs)
		withdraw(*mr);
	CHECK(!stored_bytes() && !memcmp(bytes, model, PAGES(COUNT)));
	CHECK(mremap(bytes, PAGES(COUNT), PAGES(2 * COUNT), MREMAP_MAYMOVE) != MAP_FAILED);
}

CASE(a_page_stays_shared_until_its_last_region_goes)
{
	uint8_t *bytes = new_pages(8);
	struct ibv_mr *inner = expose(bytes + PAGES(2), PAGES(2)), *outer = expose(bytes, PAGES(8)), *again = expose(bytes, PAGES(8));
	withdraw(outer);
	CHECK_EQ(shared_bytes(bytes, PAGES(8)), PAGES(8));
	withdraw(again);
	CHECK_EQ(shared_bytes(bytes, PAGES(8)), PAGES(2));
	CHECK(!ibv_rereg_mr(inner, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, IBV_ACCESS_LOCAL_WRITE));
	CHECK_EQ(shared_bytes(bytes, PAGES(8)), 0);
	CHECK(!ibv_rereg_mr(inner, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, FULL_ACCESS));
	CHECK_EQ(shared_bytes(bytes, PAGES(8)), PAGES(2));
	/* Remote writes need local ones, so these fail. */
	int both = IBV_REREG_MR_CHANGE_ACCESS | IBV_REREG_MR_CHANGE_TRANSLATION;
	CHECK(ibv_rereg_mr(inner, both, NULL, bytes, PAGES(8), IBV_ACCESS_REMOTE_WRITE));
	CHECK(!ibv_reg_mr(device.pd, bytes, PAGES(8), IBV_ACCESS_REMOTE_WRITE));
	CHECK(shared_bytes(bytes, PAGES(8)) == PAGES(2) && is_filled(bytes, PAGES(8)));
}

CASE(many_regions_take_no_descriptors_and_leave_nothing_behind)
{
	enum { REGIONS = 10000, VISITED = 200 };
	static struct ibv_mr *mrs[REGIONS];
	struct queue queue = CONNECTED();
	uint8_t *bytes = new_pages(2 * REGIONS);
	mrs[0] = expose(bytes, PAGE);
	write_word(&queue, mrs[0], bytes, 1);
	int descriptors = entries_of("/proc/self/fd"), mappings = mapping_count();
	for (int index = 1; index < REGIONS; index++)
		mrs[index] = expose(bytes + PAGES(2 * index), PAGE);
	/* The rest keep the default path, which leaves the program most of its mappings. */
	CHECK_EQ(stored_bytes(), PAGES(8192));
	CHECK(mapping_count() < 30000 && entries_of("/proc/self/fd") <= descriptors + 2);
	for (int index = 0; index < REGIONS; index += REGIONS / VISITED)
		write_word(&queue, mrs[index], mrs[index]->addr, index);
	EACH(mr, mrs)
		withdraw(*mr);
	CHECK_EQ(stored_bytes(), 0);
	/* The client keeps up to 64 views of the server's file. */
	CHECK(mapping_count() <= mappings + 64 + 16);
}

CASE(an_address_can_be_used_again_while_its_old_region_lasts)
{
	struct queue queue = CONNECTED();
	uint8_t *bytes = new_pages(8);
	for (size_t first = 0; first < 4; first++) {
		step("from page %zu", first);
		struct ibv_mr *old = expose(bytes, PAGES(8));
		uint8_t *fresh = bytes + PAGES(first);
		size_t length = PAGES(8 - 2 * first);
		CHECK(!munmap(fresh, length));
		CHECK(mmap(fresh, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == fresh);
		struct ibv_mr *new = expose(fresh, length);
		CHECK(shared_bytes(fresh, length) == length && is_zero(fresh, length));
		write_word(&queue, new, fresh, 1);
		fill(fresh, length);
		withdraw(old);
		CHECK(shared_bytes(bytes, PAGES(8)) == length && is_filled(bytes, PAGES(8)));
		CHECK_EQ(stored_bytes(), length);
		write_word(&queue, new, fresh, 2);
		fill(fresh, length);
		withdraw(new);
		CHECK(!stored_bytes() && is_filled(bytes, PAGES(8)));
	}
}

CASE(a_process_reaches_its_own_pages_after_a_region_was_unmapped)
{
	struct queue queue = create_queue((struct queue_options){});
	bring_up(&queue, endpoint_of(&queue), IBV_QPS_RTS);
	for (int turn = 0; turn < 3; turn++) {
		step("turn %d", turn);
		uint64_t *words = (uint64_t *)new_pages(1);
		struct ibv_mr *mr = expose(words, PAGE);
		CHECK_EQ(shared_bytes(words, PAGE), PAGE);
		/* The first requests take the ring. */
		for (uint64_t value = 1; value <= 100; value++) {
			write_and_read(&queue, (struct remote){ (uintptr_t)words, mr->rkey }, value);
			CHECK_EQ(*words, value);
		}
		CHECK(!munmap(words, PAGE));
		withdraw(mr);
	}
}

CASE(pages_that_the_program_moves_or_grows_keep_their_bytes)
{
	uint8_t *bytes = new_pages(8);
	struct ibv_mr *first = expose(bytes, PAGES(4)), *second = expose(bytes + PAGES(4), PAGES(4));
	uint8_t *moved = mremap(bytes, PAGES(4), PAGES(16), MREMAP_MAYMOVE);
	CHECK(moved != MAP_FAILED && is_zero(moved + PAGES(4), PAGES(12)));
	withdraw(second);
	CHECK(!munmap(bytes + PAGES(4), PAGES(4)));
	fill(moved, PAGES(16));
	withdraw(first);
	CHECK(!stored_bytes() && !shared_bytes(moved, PAGES(16)) && is_filled(moved, PAGES(16)));

	first = expose(moved, PAGES(4));
	CHECK(!munmap(moved + PAGES(4), PAGES(12)) && mremap(moved, PAGES(4), PAGES(16), 0) == moved);
	fill(moved, PAGES(16));
	withdraw(first);
	CHECK(!stored_bytes() && !shared_bytes(moved, PAGES(16)) && is_filled(moved, PAGES(16)));
}

CASE(the_heap_shrinks_and_is_used_again_around_a_freed_region)
{
	enum { LENGTH = 4 << 20 };
	struct queue queue = CONNECTED();
	CHECK(mallopt(M_MMAP_THRESHOLD, 2 * LENGTH));
	for (int frees_first = 0; frees_first < 2; frees_first++) {
		uint8_t *bytes = malloc(LENGTH), *top = sbrk(0);
		fill(bytes, LENGTH);
		struct ibv_mr *mr = expose(bytes, LENGTH);
		CHECK(shared_bytes(bytes, LENGTH) >= LENGTH - PAGE);
		CHECK(frees_first || !ibv_dereg_mr(mr));
		free(bytes);
		malloc_trim(0);
		CHECK((uint8_t *)sbrk(0) <= top);
		uint8_t *again = calloc(1, LENGTH);
		CHECK(is_zero(again, LENGTH));
		struct ibv_mr *new = expose(again, LENGTH);
		write_word(&queue, new, again + LENGTH / 2, 3);
		fill(again, LENGTH);
		CHECK(!frees_first || !ibv_dereg_mr(mr));
		withdraw(new);
		CHECK(!stored_bytes() && is_filled(again, LENGTH));
		free(again);
	}
}

static uint8_t *heap_start(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	char line[512] = "";
	while (!strstr(line, "[heap]"))
		CHECK(fgets(line, sizeof line, maps));
	fclose(maps);
	return (uint8_t *)strtoul(line, NULL, 16);
}

/* As a cache of registrations that rounds them out might. The library's own data is in there. */
CASE(the_whole_heap_and_a_threads_own_data_can_be_registered)
{
	static __thread uint8_t own[64 << 10];
	struct queue queue = CONNECTED();
	uint8_t *heap = heap_start();
	size_t length = ((uint8_t *)sbrk(0) - heap) / PAGE * PAGE;
	struct ibv_mr *mr = expose(heap, length);
	CHECK_EQ(shared_bytes(heap, length), length);
	pid_t child = fork();
	if (!child)
		_exit(shared_bytes(heap, length) != 0);
	expect_success(child);
	withdraw(mr);
	uint8_t *page = own - (uintptr_t)own % PAGE;
	mr = expose(page, ((uintptr_t)own % PAGE + sizeof own + PAGE - 1) / PAGE * PAGE);
	write_word(&queue, mr, own + sizeof own / 2, 4);
	withdraw(mr);
	CHECK_EQ(stored_bytes(), 0);
}
