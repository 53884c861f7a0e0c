/* Gives fault rules to this process, as a user would. */
#pragma once

#include "connections/id.h"
#include "support/failure.h"

/* 67 ms, for connections that are to use up their retries. */
enum { SHORT_TIMEOUT = 14 };

void fault(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Both sides call this. */
void fault_on(enum role role, const char *rule);
