// Record 100 events with LTTng, print "ready", and wait to be killed.
#include <lttng/tracef.h>
#include <stdio.h>
#include <unistd.h>

int main(void)
{
    for (int i = 0; i < 100; i++) lttng_ust_tracef("last words %d", i);
    puts("ready");
    fflush(stdout);
    pause();
}
