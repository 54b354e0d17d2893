/* forks PAUSE_US WIDTH [setsid]: WIDTH processes, each of which keeps forking and exiting.
   With a negative PAUSE_US they stay, and replace whichever of their children dies.
   All ignore SIGTERM, hold a lock on the file `alive`, and stop by themselves once a test has given up. */
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/sysinfo.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* Zombies that nobody reaps must not use up the machine's pids, which other tests need. */
#define MOST_NEW_TASKS 15000

static unsigned short tasks(void) {
    struct sysinfo machine;
    sysinfo(&machine);
    return machine.procs;
}

int main(int count, char **arguments) {
    int pause = atoi(arguments[1]), width = atoi(arguments[2]);
    time_t end = time(0) + 150;
    unsigned short at_start = tasks();
    signal(SIGTERM, SIG_IGN);
    int alive = open("alive", O_WRONLY | O_CREAT, 0666);
    flock(alive, LOCK_SH);
    if (write(alive, "x", 1) != 1) return 1;
    for (int i = 1; i < width && (pause < 0 || fork()); i++) {
        while (pause < 0 && time(0) < end && fork()) wait(0);
        if (pause < 0 && count > 3) setsid();
    }
    while (time(0) < end) {
        if (pause >= 0 && (short)(tasks() - at_start) < MOST_NEW_TASKS && fork() > 0) _exit(0);
        if (count > 3) setsid();
        if (pause) usleep(abs(pause));
    }
    return 0;
}
