/* lw-wrap PROGRAM [ARGS]...: runs a step's program in the main container.
 *
 * Files in $LW_CONTROL_DIR, which `lw publish` reads:
 *   claim      locked first and linked into place second, so that it is never seen unlocked while
 *              we live. The kernel frees the lock however we die.
 *   exit-code  the code, the reason and perhaps a process's name, renamed into place once nothing
 *              can write outputs any more.
 *   usage      what the program took, as lines of a name and a number.
 * `lw prepare` may have left `skip`, `env` and `keep-logs` there: see src/linkwork/step/control.py.
 *
 * src/linkwork/step/supervision/supervisor.py does the same for `lw run`. One test suite holds both.
 */
#define _GNU_SOURCE
#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { BAD_DATA = 65, UNAVAILABLE = 69, BAD_CONFIG = 78, TIMED_OUT = 124, CANNOT_RUN = 126, NOT_FOUND = 127 };
enum { SEGMENT_BYTES = 1 << 20, SEGMENTS_IN_RING = 10, READ_BYTES = 1 << 16, SHORTEST_PIECE = 4 };
static const double NEVER = 1e18, SECONDS_FOR_LEFTOVERS = 10, SECONDS_BETWEEN_SHARINGS = 1;
static const double SECONDS_OF_A_MOMENT = 0.75, SECONDS_BETWEEN_LOOKS = 0.05;

struct ending {
    int code;
    const char *reason, *leftover;
};

struct watch {
    pid_t program, witness, copier;
    int tty, witness_pipe, streams[2]; /* with a copier, the program's stdout and stderr */
    double deadline, kill_after;
    bool has_exited;  /* by itself, though perhaps after it was told to stop */
    char *checkpoint; /* its directory, if there is one */
    struct ending stop; /* has a reason once the program has been told to stop */
    sigset_t signals;
};

static int control = -1, claim = -1;

/* Settings */

static char *format(const char *pattern, ...) {
    char *text;
    va_list values;
    va_start(values, pattern);
    if (vasprintf(&text, pattern, values) < 0) _exit(UNAVAILABLE);
    va_end(values);
    return text;
}

static void *resize(void *items, size_t count, size_t size) {
    if (!(items = realloc(items, count * size))) _exit(UNAVAILABLE);
    return items;
}

static char *trim(char *text) {
    while (isspace((unsigned char)*text)) text++;
    for (char *end = strchr(text, 0); end > text && isspace((unsigned char)end[-1]);) *--end = 0;
    return text;
}

static char *setting(const char *name) {
    char *value = getenv(name) ? trim(format("%s", getenv(name))) : "";
    return *value ? value : NULL;
}

static void complain(int code, const char *message, bool is_termination_message) {
    const char *style = setting("LW_LOG_FORMAT");
    bool is_text = style ? !strcasecmp(style, "text") : isatty(STDERR_FILENO);
    char line[2048], *end = line;
    for (const char *c = message; *c && end < line + sizeof line - 3; c++) {
        if (!is_text && (*c == '"' || *c == '\\')) *end++ = '\\';
        *end++ = isprint((unsigned char)*c) ? *c : '?';
    }
    *end = 0;
    if (is_text) dprintf(STDERR_FILENO, "lw-wrap: error: %s\n", line);
    else dprintf(STDERR_FILENO, "{\"exit_code\": %d, \"event\": \"%s\", \"level\": \"error\"}\n", code, line);
    int termination_log = is_termination_message ? open("/dev/termination-log", O_WRONLY | O_NONBLOCK) : -1;
    if (termination_log >= 0) dprintf(termination_log, "%s", message);
}

static _Noreturn void finish(struct ending ending, const char *complaint) {
    unlinkat(control, "exit-code.partial", 0);
    int file = openat(control, "exit-code.partial", O_WRONLY | O_CREAT | O_EXCL, 0644);
    if (file < 0 || fchmod(file, 0644) || dprintf(file, "%d\n%s\n", ending.code, ending.reason) < 0 ||
        (ending.leftover && dprintf(file, "%s\n", ending.leftover) < 0) || close(file) ||
        renameat(control, "exit-code.partial", control, "exit-code")) {
        complaint = format("cannot write exit-code: %s. Check LW_CONTROL_DIR.", strerror(errno));
        unlinkat(control, "exit-code", 0);
        if (!ending.code) ending.code = UNAVAILABLE;
    }
    /* A program that exited by itself has said why, in its log or its own termination message. */
    if (ending.code) complain(ending.code, complaint, strcmp(ending.reason, "exited"));
    _exit(ending.code);
}

static _Noreturn void refuse(const char *name, const char *rule) {
    finish((struct ending){BAD_CONFIG, "not-started", NULL}, format("bad settings: %s %s.", name, rule));
}

static double duration(const char *name, double fallback) {
    char *text = setting(name), *end;
    if (!text) return fallback;
    size_t length = strspn(text, "0123456789.");
    char *number = format("%.*s", (int)length, text), *unit = trim(text + length);
    double value = strtod(number, &end);
    const char *units = "smhd", *found = strchr(units, *unit ? tolower((unsigned char)*unit) : 's');
    if (!length || *end || !found || strlen(unit) > 1)
        refuse(name, "must be seconds, or a number with s, m, h or d, such as 90 or 1.5h");
    return value * (double[]){1, 60, 3600, 86400}[found - units];
}

static char *directory(const char *name) {
    char *path = setting(name);
    if (!path) refuse(name, "is not set");
    for (char *end = strchr(path, 0); end > path + 1 && end[-1] == '/';) *--end = 0;
    char *here = *path == '/' ? NULL : getcwd(NULL, 0);
    return here ? format("%s/%s", here, path) : path;
}

/* Whether the pattern, in which * is the only wildcard, matches the name in NAME=value. */
static bool matches(const char *pattern, const char *variable) {
    const char *star = NULL, *resume = NULL;
    while (*variable && *variable != '=') {
        if (*pattern == '*') star = ++pattern, resume = variable;
        else if (*pattern == *variable) pattern++, variable++;
        else if (star) pattern = star, variable = ++resume;
        else return false;
    }
    return !pattern[strspn(pattern, "*")];
}

static bool is_passed(const char *variable) {
    char *list = setting("LW_PASS_ENV") ? setting("LW_PASS_ENV") : format(setting("LW_KEEP_ENV") ? "*" : ";");
    bool is_named = false;
    for (char *item = strtok(list, ";\n"); item; item = strtok(NULL, ";\n")) {
        if (strpbrk(item = trim(item), ",= \t\n")) refuse("LW_PASS_ENV", "must be names separated by ;");
        is_named |= matches(item, variable);
    }
    return is_named && (strncmp(variable, "LW_", 3) || matches("LW_CPUS", variable));
}

/* From `lw prepare`: NAME=value to give, or NAME alone to withhold. The list ends with NULL. */
static char **prepared_variables(size_t *count) {
    int descriptor = openat(control, "env", O_RDONLY | O_CLOEXEC);
    if (descriptor < 0 && errno != ENOENT) refuse("LW_CONTROL_DIR", "holds a file env that cannot be read");
    FILE *file = descriptor < 0 ? NULL : fdopen(descriptor, "r");
    char **variables = NULL;
    for (*count = 0;; ++*count) {
        variables = resize(variables, *count + 1, sizeof *variables);
        variables[*count] = NULL;
        if (!file || getdelim(&variables[*count], &(size_t){0}, 0, file) < 0) break;
    }
    variables[*count] = NULL;
    if (file) fclose(file);
    return variables;
}

static bool is_among(const char *variable, char **variables) {
    size_t length = strcspn(variable, "=");
    for (; *variables; variables++)
        if (strcspn(*variables, "=") == length && !strncmp(variable, *variables, length)) return true;
    return false;
}

static char **program_environment(void) {
    size_t count = 0, prepared_count;
    while (environ[count]) count++;
    char **prepared = prepared_variables(&prepared_count);
    char **passed = calloc(count + prepared_count + 6, sizeof *passed), **next = passed;
    if (!passed) _exit(UNAVAILABLE);
    for (char **variable = environ; *variable; variable++)
        if (is_passed(*variable) && !is_among(*variable, prepared)) *next++ = *variable;
    for (char **variable = prepared; *variable; variable++)
        if (strchr(*variable, '=')) *next++ = *variable;
    if (!setting("LW_TARGET_ID")) refuse("LW_TARGET_ID", "is not set");
    const char *target = getenv("LW_TARGET_ID");
    *next++ = format("LW_TARGET_ID=%.*s", (int)strcspn(target, "\r\n"), target);
    *next++ = format("LW_INDIR=%s", directory("LW_INDIR"));
    *next++ = format("LW_OUTDIR=%s", directory("LW_OUTDIR"));
    const char *shards = setting("LW_SHARDS"), *index = setting("JOB_COMPLETION_INDEX");
    if (shards && index && atoi(shards) > 0 && !is_among("LW_SHARDS", prepared)) {
        *next++ = format("LW_SHARD_INDEX=%d", atoi(index));
        *next++ = format("LW_SHARDS=%d", atoi(shards));
    }
    return passed;
}

/* The claim */

static void take_claim(void) {
    const char *path = setting("LW_CONTROL_DIR") ? setting("LW_CONTROL_DIR") : "/lw/control";
    char *temporary = format("%s/claim.XXXXXX", path);
    control = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    claim = mkostemp(temporary, O_CLOEXEC);
    bool is_ours = control >= 0 && claim >= 0 && !fchmod(claim, 0644) && !flock(claim, LOCK_EX) &&
                   !linkat(AT_FDCWD, temporary, control, "claim", 0);
    int cause = errno;
    if (claim >= 0) unlink(temporary);
    if (is_ours) return;
    if (cause == EEXIST) {
        complain(1, "this attempt is already claimed, so the program was not started: it ran before, "
                    "or `lw publish` gave up waiting. Use restartPolicy: Never, or raise LW_START_TIMEOUT.", true);
        _exit(1);
    }
    complain(BAD_CONFIG, format("cannot write in \"%s\": %s. Check LW_CONTROL_DIR.", path, strerror(cause)), true);
    _exit(BAD_CONFIG);
}

/* The terminal */

static void pass_terminal(const struct watch *watch, pid_t holder, pid_t taker) {
    if (tcgetpgrp(watch->tty) == holder) tcsetpgrp(watch->tty, taker);
}

static bool is_from_keyboard(int number) {
    return number == SIGINT || number == SIGQUIT || number == SIGHUP;
}

/* Ctrl-C goes to the foreground group and not to us, so a witness in that group dies of it. */
static void start_witness(struct watch *watch) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) || (watch->witness = fork()) < 0) _exit(UNAVAILABLE);
    if (!watch->witness) {
        sigset_t deaf;
        sigfillset(&deaf);
        for (int number = 1; number < NSIG; number++)
            if (is_from_keyboard(number)) sigdelset(&deaf, number);
        close(claim);
        close(ends[1]);
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        sigprocmask(SIG_SETMASK, &deaf, NULL);
        _exit(read(ends[0], &(char){0}, 1) < 0);
    }
    setpgid(watch->witness, watch->program);
    watch->witness_pipe = ends[1];
}

/* The outputs */

/* The sidecar runs as another user, and fsGroup does not help with a file of mode 0600. */
static void make_readable(int parent, const char *name, bool with_contents) {
    struct stat status;
    if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW)) return;
    mode_t needed = S_ISDIR(status.st_mode) ? 0555 : S_ISREG(status.st_mode) ? 0444 : 0;
    if (needed & ~status.st_mode) fchmodat(parent, name, (status.st_mode & 07777) | needed, 0);
    if (!with_contents || !S_ISDIR(status.st_mode)) return;
    DIR *entries = fdopendir(openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW));
    for (struct dirent *entry; entries && (entry = readdir(entries));)
        if (strcmp(entry->d_name, ".") && strcmp(entry->d_name, ".."))
            make_readable(dirfd(entries), entry->d_name, true);
    if (entries) closedir(entries);
}

static void share_outputs(const char *outdir) {
    make_readable(AT_FDCWD, outdir, false);
    make_readable(AT_FDCWD, format("%s/metadata.json", outdir), false);
    make_readable(AT_FDCWD, format("%s/artifacts", outdir), true);
}

/* Secrets, as in src/linkwork/step/logs/masking.py */

static struct secret {
    const char *text;
    size_t size;
} *secrets;
static size_t secret_count, longest_secret;
static bool may_begin[256][256]; /* by two bytes, so that one pass serves any number of secrets */

static void add_secret(const char *text, size_t size, size_t shortest) {
    while (size && isspace((unsigned char)*text)) text++, size--;
    while (size && isspace((unsigned char)text[size - 1])) size--;
    if (size < shortest) return;
    for (size_t i = 0; i < secret_count; i++)
        if (secrets[i].size == size && !memcmp(secrets[i].text, text, size)) return;
    secrets = resize(secrets, secret_count + 1, sizeof *secrets);
    secrets[secret_count++] = (struct secret){text, size};
    if (size > longest_secret) longest_secret = size;
    for (int second = 0; second < 256; second++)
        may_begin[(unsigned char)text[0]][second] |= size == 1 || second == (unsigned char)text[1];
}

/* Each value whole and with every byte escaped, its lines, and what lies between the bytes that `set -x` would quote. */
static void read_secrets(void) {
    char *list = format("%s", getenv("LW_SECRETS") ? getenv("LW_SECRETS") : "");
    for (char *name = strtok(list, ";\n"); name; name = strtok(NULL, ";\n")) {
        if (strpbrk(name = trim(name), ",= \t*")) refuse("LW_SECRETS", "must be whole names separated by ;");
        const char *value = getenv(name) ? getenv(name) : "", *line = value, *piece = value;
        char *whole = trim(format("%s", value)), *escaped = resize(NULL, strlen(whole) + 1, 2);
        for (size_t i = 0; whole[i]; i++) escaped[2 * i] = '\\', escaped[2 * i + 1] = whole[i];
        add_secret(whole, strlen(whole), 1);
        add_secret(escaped, 2 * strlen(whole), 1);
        for (const char *c = value; c == value || c[-1]; c++) {
            if (!*c || *c == '\n') add_secret(line, (size_t)(c - line), SHORTEST_PIECE), line = c + 1;
            if (*c <= ' ' || *c > '~' || strchr("'\"\\$`", *c))
                add_secret(piece, (size_t)(c - piece), SHORTEST_PIECE), piece = c + 1;
        }
    }
}

/* Stars the secrets of `plain` in `masked`. Returns where an unfinished one may begin, or `size`. */
static size_t mask(const char *plain, char *masked, size_t size) {
    size_t settled = size;
    for (size_t at = 0; at < size; at++) {
        if (at + 1 < size && !may_begin[(unsigned char)plain[at]][(unsigned char)plain[at + 1]]) continue;
        for (const struct secret *secret = secrets; secret < secrets + secret_count; secret++) {
            bool is_whole = secret->size <= size - at;
            if (memcmp(plain + at, secret->text, is_whole ? secret->size : size - at)) continue;
            if (is_whole) memset(masked + at, '*', secret->size);
            else if (at < settled) settled = at;
        }
    }
    return settled;
}

/* The log */

struct segments {
    int directory, file;
    unsigned long long position;
};

/* Keeps the first segment and the last few. A full disk costs a part of the log, and nothing else. */
static void keep(struct segments *log, const char *data, size_t size) {
    while (size && log->directory >= 0) {
        unsigned long long number = log->position / SEGMENT_BYTES;
        size_t used = log->position % SEGMENT_BYTES, piece = size < SEGMENT_BYTES - used ? size : SEGMENT_BYTES - used;
        if (!used) {
            char name[24];
            snprintf(name, sizeof name, "%llu", number - SEGMENTS_IN_RING);
            if (number > SEGMENTS_IN_RING) unlinkat(log->directory, name, 0);
            snprintf(name, sizeof name, "%llu", number);
            close(log->file);
            log->file = openat(log->directory, name, O_WRONLY | O_CREAT | O_EXCL, 0644);
        }
        if (write(log->file, data, piece) != (ssize_t)piece) close(log->file), log->file = -1;
        log->position += piece, data += piece, size -= piece;
    }
}

static bool pass_on(int stream, const char *data, size_t size) {
    while (size) {
        ssize_t written = write(stream, data, size);
        if (written >= 0) data += written, size -= (size_t)written;
        else if (errno == EAGAIN) poll(&(struct pollfd){stream, POLLOUT, 0}, 1, -1);
        else if (errno != EINTR) return false;
    }
    return true;
}

static _Noreturn void copy(struct pollfd pipes[2], struct segments log) {
    /* A secret can arrive in two reads, so each stream holds back an end that could begin one. */
    struct {
        char *plain, *masked;
        size_t held;
    } streams[2] = {0};
    for (int i = 0; i < 2; i++) {
        streams[i].plain = resize(NULL, longest_secret + READ_BYTES, 1);
        streams[i].masked = secret_count ? resize(NULL, longest_secret + READ_BYTES, 1) : streams[i].plain;
    }
    while (pipes[0].fd >= 0 || pipes[1].fd >= 0) {
        if (poll(pipes, 2, -1) < 0) continue;
        for (int i = 0; i < 2; i++) {
            if (!pipes[i].revents) continue;
            char *plain = streams[i].plain, *masked = streams[i].masked;
            size_t held = streams[i].held;
            ssize_t arrived = read(pipes[i].fd, plain + held, READ_BYTES);
            size_t size = held + (arrived > 0 ? (size_t)arrived : 0), shown = size;
            if (secret_count && arrived > 0) {
                memcpy(masked + held, plain + held, (size_t)arrived);
                shown = mask(plain, masked, size);
            }
            keep(&log, masked, shown);
            /* Once nobody reads a stream, the program learns of it as it would without us. */
            if (!pass_on(STDOUT_FILENO + i, masked, shown) || arrived <= 0) close(pipes[i].fd), pipes[i].fd = -1;
            memmove(plain, plain + shown, streams[i].held = size - shown);
            memmove(masked, masked + shown, size - shown);
        }
    }
    _exit(0);
}

/* A process of its own, so that a stream that nobody drains cannot hold up a timeout or a signal. */
static void start_copier(struct watch *watch, bool keeps_logs) {
    struct stat out, err;
    /* Where both streams lead to one place, one pipe keeps their order. */
    bool is_one = !fstat(STDOUT_FILENO, &out) && !fstat(STDERR_FILENO, &err) && out.st_dev == err.st_dev &&
                  out.st_ino == err.st_ino;
    int first[2], second[2] = {-1, -1};
    int logs = keeps_logs ? open(format("%s/.lw-log", directory("LW_OUTDIR")), O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
    if ((logs < 0 && !secret_count) || pipe2(first, O_CLOEXEC) || (!is_one && pipe2(second, O_CLOEXEC))) return;
    pid_t copier = fork();
    if (!copier) {
        sigset_t all;
        sigfillset(&all);
        sigprocmask(SIG_SETMASK, &all, NULL);
        close(claim), close(first[1]), close(second[1]);
        umask(022);
        copy((struct pollfd[]){{first[0], POLLIN, 0}, {second[0], POLLIN, 0}}, (struct segments){logs, -1, 0});
    }
    close(first[0]), close(second[0]);
    watch->copier = copier > 0 ? copier : 0;
    watch->streams[0] = first[1], watch->streams[1] = is_one ? first[1] : second[1];
}

/* Usage */

/* From a file of the container's cgroup, in its second or first version. 0 if it has none. */
static long long cgroup_number(const char *in_v2, const char *in_v1, const char *label) {
    char text[1024] = "";
    int file = open(format("/sys/fs/cgroup/%s", in_v2), O_RDONLY | O_CLOEXEC);
    if (file < 0) file = open(format("/sys/fs/cgroup/memory/%s", in_v1), O_RDONLY | O_CLOEXEC);
    const char *found = read(file, text, sizeof text - 1) > 0 ? strstr(text, label) : NULL;
    close(file);
    long long number = found ? atoll(found + strlen(label)) : 0;
    return number < 1LL << 62 ? number : 0;
}

static long long memory_limit(void) {
    return cgroup_number("memory.max", "memory.limit_in_bytes", "");
}

static long long oom_kills(void) {
    return cgroup_number("memory.events", "memory.oom_control", "oom_kill ");
}

/* The limit comes first: the kernel may kill us together with the program. */
static int begin_usage(void) {
    int file = openat(control, "usage", O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    fchmod(file, 0644);
    dprintf(file, "memory_limit %lld\n", memory_limit());
    return file;
}

static void end_usage(int file, const struct watch *watch, double seconds, long long kills) {
    struct rusage used;
    getrusage(RUSAGE_CHILDREN, &used);
    long long cpu_ms = (used.ru_utime.tv_sec + used.ru_stime.tv_sec) * 1000LL +
                       (used.ru_utime.tv_usec + used.ru_stime.tv_usec) / 1000;
    dprintf(file, "wall_ms %lld\ncpu_ms %lld\npeak_bytes %lld\nexited %d\noom_kills %lld\n",
            (long long)(seconds * 1000), cpu_ms, used.ru_maxrss * 1024LL, watch->has_exited, kills);
}

/* Supervision */

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

/* Blocked before the program exists, and taken one at a time: no handler, so no race. */
static void block_signals(struct watch *watch) {
    const int taken[] = {SIGTERM, SIGINT, SIGQUIT, SIGHUP, SIGUSR1, SIGUSR2, SIGWINCH, SIGCHLD};
    struct sigaction hang_up;
    sigaction(SIGHUP, NULL, &hang_up);
    sigemptyset(&watch->signals);
    for (size_t i = 0; i < sizeof taken / sizeof *taken; i++) {
        if (taken[i] == SIGHUP && hang_up.sa_handler == SIG_IGN) continue; /* nohup */
        sigaddset(&watch->signals, taken[i]);
        signal(taken[i], SIG_DFL);
    }
    sigset_t blocked = watch->signals;
    sigaddset(&blocked, SIGTTOU);
    sigaddset(&blocked, SIGPIPE);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
}

static int await_signal(const struct watch *watch, double seconds) {
    seconds = seconds < 0 ? 0 : seconds > 3600 ? 3600 : seconds;
    time_t whole = (time_t)seconds;
    struct timespec limit = {whole, (long)((seconds - (double)whole) * 1e9)};
    return sigtimedwait(&watch->signals, NULL, &limit);
}

static void start(struct watch *watch, char **command, char **environment, int usage) {
    posix_spawnattr_t options;
    sigset_t none;
    sigemptyset(&none);
    posix_spawnattr_init(&options);
    posix_spawnattr_setflags(&options, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);
    posix_spawnattr_setsigmask(&options, &none);
    prctl(PR_SET_CHILD_SUBREAPER, 1); /* orphans become our children */
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (int i = 0; watch->copier && i < 2; i++)
        posix_spawn_file_actions_adddup2(&actions, watch->streams[i], STDOUT_FILENO + i);
    int cause = posix_spawnp(&watch->program, command[0], &actions, &options, command, environment);
    if (watch->copier) close(watch->streams[0]), close(watch->streams[1]);
    if (cause == E2BIG) {
        dprintf(usage, "too_long 1\n");
        finish((struct ending){CANNOT_RUN, "not-started", NULL},
               format("\"%s\": the program's arguments and variables are too long for Linux.", command[0]));
    }
    if (cause) {
        bool is_absent = cause == ENOENT;
        finish((struct ending){is_absent ? NOT_FOUND : CANNOT_RUN, "not-started", NULL},
               format("\"%s\": the program %s: %s. Check its name, PATH, its mode and its #! line.", command[0],
                      is_absent ? "was not found" : "could not be executed", strerror(cause)));
    }
    if ((watch->tty = open("/dev/tty", O_RDWR | O_NOCTTY | O_CLOEXEC)) >= 0) {
        start_witness(watch);
        pass_terminal(watch, getpgrp(), watch->program);
        kill(-watch->program, SIGCONT); /* it was stopped if it read before the terminal was its own */
    }
}

static void begin_stop(struct watch *watch, int code, const char *reason) {
    if (watch->stop.reason) return;
    watch->stop = (struct ending){code, reason, NULL};
    watch->deadline = now() + watch->kill_after;
}

static void forward(struct watch *watch, int number) {
    if (number < 0 || number == SIGCHLD) return;
    kill(-watch->program, number);
    if (number == SIGTERM || is_from_keyboard(number)) {
        begin_stop(watch, 128 + number, "interrupted");
        kill(-watch->program, SIGCONT); /* a stopped program could not act on it */
    }
}

static void note_witness_end(struct watch *watch, int status) {
    watch->witness = 0;
    if (WIFSIGNALED(status) && is_from_keyboard(WTERMSIG(status)))
        begin_stop(watch, 128 + WTERMSIG(status), "interrupted");
}

/* Collects the children that have ended. True once the program is among them. */
static bool reap(struct watch *watch, int *status) {
    for (pid_t child; (child = waitpid(-1, status, WNOHANG | WUNTRACED)) > 0;) {
        if (!WIFSTOPPED(*status)) {
            if (child == watch->program) return true;
            if (child == watch->witness) note_witness_end(watch, *status);
        } else if (child == watch->program && tcgetpgrp(watch->tty) == child) {
            kill(-child, SIGCONT); /* undoes Ctrl-Z: a pod has no shell in which to type `fg` */
        }
    }
    return false;
}

static struct ending await_ending(struct watch *watch) {
    int status, last;
    while (!reap(watch, &status)) {
        double patience = watch->deadline - now();
        if (watch->checkpoint && patience > SECONDS_BETWEEN_SHARINGS) patience = SECONDS_BETWEEN_SHARINGS;
        forward(watch, await_signal(watch, patience));
        if (watch->checkpoint) make_readable(AT_FDCWD, watch->checkpoint, true);
        if (now() < watch->deadline) continue;
        if (watch->stop.reason) {
            kill(-watch->program, SIGKILL);
            kill(watch->program, SIGKILL); /* it may have left its own group */
            watch->deadline = NEVER;
        } else {
            begin_stop(watch, TIMED_OUT, "timeout");
            forward(watch, SIGTERM);
        }
    }
    if (watch->tty >= 0) pass_terminal(watch, watch->program, getpgrp());
    if (watch->witness) {
        close(watch->witness_pipe);
        kill(watch->witness, SIGCONT);
        if (waitpid(watch->witness, &last, 0) > 0) note_witness_end(watch, last);
    }
    while ((last = await_signal(watch, 0)) > 0) forward(watch, last);

    watch->has_exited = WIFEXITED(status);
    struct ending own = {WEXITSTATUS(status), "exited", NULL};
    if (WIFSIGNALED(status)) own = (struct ending){128 + WTERMSIG(status), "signalled", NULL};
    if (!watch->stop.reason) return own;
    if (own.code && !strcmp(watch->stop.reason, "interrupted")) watch->stop.code = own.code;
    return watch->stop;
}

/* What the program leaves running. src/linkwork/step/supervision/leftovers.py gives the reasons */

struct process {
    pid_t id, parent, root; /* its root is the child of ours that it is, or descends from */
    char name[16], state;
};

struct processes {
    struct process *all;
    size_t count;
};

static void append(struct processes *list, struct process process) {
    list->all = resize(list->all, list->count + 1, sizeof process);
    list->all[list->count++] = process;
}

static const struct process *with_root(struct processes list, pid_t root) {
    for (size_t i = 0; i < list.count; i++)
        if (list.all[i].root == root) return &list.all[i];
    return NULL;
}

/* Reads the next process or thread from a directory of them. False at its end. */
static bool read_process(DIR *directory, struct process *process) {
    for (struct dirent *entry; directory && (entry = readdir(directory));) {
        char line[512] = "", path[32];
        *process = (struct process){.id = atoi(entry->d_name)};
        snprintf(path, sizeof path, "%d/stat", process->id);
        int file = openat(dirfd(directory), path, O_RDONLY);
        if (file < 0) continue;
        /* "id (name) state parent", and the name may hold anything */
        const char *name_end = read(file, line, sizeof line - 1) > 0 ? strrchr(line, ')') : NULL;
        close(file);
        if (!name_end) continue;
        const char *name = strchr(line, '(') + 1;
        for (size_t i = 0; name + i < name_end && i < sizeof process->name - 1; i++)
            process->name[i] = isprint((unsigned char)name[i]) ? name[i] : '?';
        process->state = name_end[2], process->parent = atoi(name_end + 4);
        return true;
    }
    if (directory) closedir(directory);
    return false;
}

/* Our descendants, but for those that share a root with one in `spared`. */
static struct processes find_leftovers(struct processes spared) {
    struct processes others = {0}, found = {0};
    if (waitid(P_ALL, 0, &(siginfo_t){0}, WEXITED | WNOHANG | WNOWAIT)) return found;
    DIR *everything = opendir("/proc");
    for (struct process each; read_process(everything, &each);) {
        if (each.parent != getpid()) append(&others, each);
        else if (!with_root(spared, each.root = each.id)) append(&found, each);
    }
    for (size_t i = 0; i < found.count; i++)
        for (struct process *other = others.all; other < others.all + others.count; other++)
            if (other->parent == found.all[i].id) other->root = found.all[i].root, append(&found, *other);
    free(others.all);
    return found;
}

static DIR *open_of_process(pid_t process, const char *name) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", process, name);
    return opendir(path);
}

static bool is_computing(pid_t process) {
    bool is_running = false;
    DIR *threads = open_of_process(process, "task");
    for (struct process thread; read_process(threads, &thread);)
        is_running |= thread.state == 'R' || thread.state == 'D';
    return is_running;
}

static bool has_output_open(pid_t process, const char *outdir) {
    bool is_writing = false;
    DIR *files = open_of_process(process, "fd");
    for (struct dirent *entry; files && !is_writing && (entry = readdir(files));) {
        char path[PATH_MAX + 1] = "";
        struct stat link;
        if (readlinkat(dirfd(files), entry->d_name, path, PATH_MAX) < 0 || strncmp(path, outdir, strlen(outdir))) continue;
        const char *rest = path + strlen(outdir);
        is_writing = (!strncmp(rest, "/artifacts/", 11) || !strcmp(rest, "/metadata.json")) &&
                     !fstatat(dirfd(files), entry->d_name, &link, AT_SYMLINK_NOFOLLOW) && link.st_mode & S_IWUSR;
    }
    if (files) closedir(files);
    return is_writing;
}

/* A number that changes with the file, or with anything in the directory. */
static unsigned long long stamp_of(int parent, const char *name) {
    struct stat status;
    if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW)) return 0;
    unsigned long long stamp = (unsigned long long)(status.st_ctim.tv_sec * 1000000000LL + status.st_ctim.tv_nsec + status.st_size);
    DIR *entries = S_ISDIR(status.st_mode) ? fdopendir(openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW)) : NULL;
    for (struct dirent *entry; entries && (entry = readdir(entries));)
        if (strcmp(entry->d_name, ".") && strcmp(entry->d_name, "..")) stamp += stamp_of(dirfd(entries), entry->d_name);
    if (entries) closedir(entries);
    return stamp;
}

static unsigned long long stamp_of_outputs(const char *outdir) {
    int top = open(outdir, O_PATH | O_DIRECTORY);
    unsigned long long stamp = stamp_of(top, "artifacts") + stamp_of(top, "metadata.json");
    close(top);
    return stamp;
}

static void kill_leftovers(const struct watch *watch, struct processes inherited) {
    kill(-watch->program, SIGKILL);
    for (double deadline = now() + SECONDS_FOR_LEFTOVERS; now() < deadline; await_signal(watch, 0.1)) {
        while (waitpid(-1, NULL, WNOHANG) > 0) continue;
        struct processes left = find_leftovers(inherited);
        if (!left.count) return;
        for (size_t i = 0; i < left.count; i++) kill(left.all[i].root, SIGKILL);
        free(left.all);
    }
}

/* The name of one of the writers that has ended badly. A script may stop one on purpose. */
static const char *reap_writers(struct processes writers) {
    int status;
    for (pid_t child; (child = waitpid(-1, &status, WNOHANG)) > 0;) {
        int code = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
        if (code && code != 128 + SIGTERM && code != 128 + SIGINT && with_root(writers, child))
            return with_root(writers, child)->name;
    }
    return NULL;
}

/* After an exit with 0. The leftovers get one moment after another, for as long as they are at work. */
static struct ending await_leftovers(struct watch *watch, struct processes inherited) {
    const char *outdir = realpath(directory("LW_OUTDIR"), NULL), *failed;
    struct processes writers = {0};
    unsigned long long stamp = 0;
    double deadline = now() + watch->kill_after, moment_ends = 0;
    for (int busy_votes = 0; outdir; forward(watch, await_signal(watch, SECONDS_BETWEEN_LOOKS))) {
        if (watch->stop.reason) return watch->stop;
        if ((failed = reap_writers(writers))) return (struct ending){BAD_DATA, "left-failed", failed};
        struct processes left = find_leftovers(inherited);
        if (!left.count) break;
        const struct process *writer = NULL, *busy = NULL;
        for (const struct process *each = left.all; each < left.all + left.count; each++) {
            if (!busy && is_computing(each->id)) busy = each;
            if (!has_output_open(each->id, outdir)) continue;
            if (!with_root(writers, each->root)) append(&writers, *each);
            writer = each;
        }
        busy_votes += busy ? 1 : -1;
        if (now() >= moment_ends) {
            struct ending unfinished = {BAD_DATA, "left-running", (writer ? writer : busy ? busy : left.all)->name};
            unsigned long long earlier = stamp;
            stamp = stamp_of_outputs(outdir);
            if (moment_ends > 0 && !writer && busy_votes <= 0 && stamp == earlier) {
                kill_leftovers(watch, inherited); /* one may have begun to write just now */
                if (stamp_of_outputs(outdir) != stamp) return unfinished;
                break;
            }
            if (moment_ends > 0 && now() >= deadline) return unfinished;
            moment_ends = now() + SECONDS_OF_A_MOMENT, busy_votes = 0;
        }
        free(left.all);
    }
    return (struct ending){0, "exited", NULL};
}

/* The end */

static void await_copier(const struct watch *watch) {
    double deadline = now() + SECONDS_FOR_LEFTOVERS;
    while (watch->copier && !waitpid(watch->copier, NULL, WNOHANG) && now() < deadline) await_signal(watch, 0.1);
}

static const char *explain(const char *program, struct ending ending, bool is_out_of_memory) {
    const char *cause = "exited with its own code", *remedy = "See its log.";
    if (ending.leftover && !strcmp(ending.reason, "left-failed"))
        cause = format("left \"%s\" writing an output, and it failed, code", ending.leftover);
    else if (ending.leftover) {
        cause = format("left \"%s\" running, and that was not done, code", ending.leftover);
        remedy = "Wait for it in the program, or stop it there, or raise LW_KILL_AFTER.";
    } else if (is_out_of_memory) cause = "was killed for lack of memory, code", remedy = "Give it more.";
    else if (!strcmp(ending.reason, "timeout"))
        cause = "timed out, code", remedy = "Raise LW_TIMEOUT if it needs longer.";
    else if (!strcmp(ending.reason, "interrupted"))
        cause = "was interrupted: a signal told it to stop, code", remedy = "Run the step again.";
    else if (!strcmp(ending.reason, "signalled")) {
        cause = "was killed by a signal, code";
        if (ending.code == 128 + SIGKILL) remedy = "It may have run out of memory: check its limit.";
    } else if (ending.code == NOT_FOUND)
        remedy = "If it could not find a command, it may need LW_PASS_ENV=PATH.";
    if (ending.code == 128 + SIGPIPE)
        remedy = "That is SIGPIPE: a command wrote into a pipe whose reader had ended, as in `cmd | head`.";
    return format("\"%s\": the program %s %d, so nothing is published. %s", program, cause, ending.code, remedy);
}

int main(int count, char **arguments) {
    struct watch watch = {.tty = -1};
    block_signals(&watch);
    take_claim();
    /* `lw prepare` found that an earlier attempt of this run has made the result. */
    if (!faccessat(control, "skip", F_OK, 0)) finish((struct ending){0, "exited", NULL}, NULL);
    if (count < 2) refuse("the command", "is missing: run lw-wrap PROGRAM [ARGS]");
    char **environment = program_environment();
    double timeout = duration("LW_TIMEOUT", 0);
    watch.kill_after = duration("LW_KILL_AFTER", 10);
    watch.deadline = timeout > 0 ? now() + timeout : NEVER;

    for (char **variable = environment; *variable; variable++)
        if (!strncmp(*variable, "LW_CHECKPOINT_DIR=", 18)) watch.checkpoint = *variable + 18;
    read_secrets();
    bool keeps_logs = !faccessat(control, "keep-logs", F_OK, 0);
    if (keeps_logs || secret_count) start_copier(&watch, keeps_logs);
    if (secret_count && !watch.copier)
        finish((struct ending){UNAVAILABLE, "not-started", NULL}, "cannot start the process that hides the secrets.");

    /* The copier, or the `tee` in `lw-wrap x 2> >(tee log)`. */
    struct processes inherited = find_leftovers((struct processes){0});
    int usage = begin_usage();
    long long earlier_kills = oom_kills();
    double began = now();
    start(&watch, arguments + 1, environment, usage);
    struct ending ending = await_ending(&watch);
    if (!ending.code) ending = await_leftovers(&watch, inherited);
    double seconds = now() - began;
    kill_leftovers(&watch, inherited);
    long long kills = oom_kills() - earlier_kills;
    /* A parent that does not look at how its children ended would publish what one left half done. */
    if (!ending.code && kills > 0 && memory_limit()) ending = (struct ending){128 + SIGKILL, "signalled", NULL};
    end_usage(usage, &watch, seconds, kills);
    await_copier(&watch);
    if (watch.checkpoint) make_readable(AT_FDCWD, watch.checkpoint, true);
    if (!ending.code) share_outputs(directory("LW_OUTDIR"));
    finish(ending, explain(arguments[1], ending, kills > 0));
}
