#include "rule.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

void fault(const char *format, ...)
{
	char *rule, *command;
	va_list arguments;
	va_start(arguments, format);
	CHECK(vasprintf(&rule, format, arguments) > 0);
	va_end(arguments);
	step("%s", rule);
	CHECK(asprintf(&command, "softrdma fault %d '%s'", getpid(), rule) > 0);
	CHECK_EQ(system(command), 0);
	free(command);
	free(rule);
}

void fault_on(enum role role, const char *rule)
{
	step("%s", rule);
	if (settings.role == role)
		fault("%s", rule);
	meet();
}
