/* `delay PORT SERVER_PORT MICROSECONDS` forwards one loopback port to another, and delays each direction.
 * It is one thread in C, because it shares the machine's cores with what is being measured. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

enum { MAX_SOCKETS = 4096, MAX_EVENTS = 256, SECOND = 1000000000, RETRY = 100000 };

/* The bytes of one read. An empty chunk stands for the end of the stream. */
struct chunk {
    struct chunk *next;
    int64_t due;
    ssize_t size, sent;
    char bytes[];
};

/* Indexed by descriptor: the other side of the link, and the chunks on their way to it. */
static struct side {
    int other, has_ended;
    struct chunk *first, *last;
} sides[MAX_SOCKETS];

static int poller, highest;
static int64_t delay;

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * (int64_t)SECOND + time.tv_nsec;
}

static struct sockaddr_in loopback(const char *port) {
    return (struct sockaddr_in){AF_INET, htons(atoi(port)), {htonl(INADDR_LOOPBACK)}, {0}};
}

static void watch(int fd, int other) {
    if (fd < 0 || fd >= MAX_SOCKETS) errx(1, "too many connections");
    if (fd > highest) highest = fd;
    sides[fd] = (struct side){.other = other};
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    epoll_ctl(poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.fd = fd}});
}

static void open_link(int listener, struct sockaddr_in address) {
    int client = accept(listener, NULL, NULL), server = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(server, (struct sockaddr *)&address, sizeof address)) err(1, "cannot reach the server");
    watch(client, server);
    watch(server, client);
}

static void receive(int fd) {
    static char buffer[1 << 18];
    ssize_t size = recv(fd, buffer, sizeof buffer, MSG_DONTWAIT);
    if (size < 0 && errno == EAGAIN) return;
    if (size <= 0) {
        size = 0;
        epoll_ctl(poller, EPOLL_CTL_DEL, fd, NULL);
    }
    struct chunk *chunk = malloc(sizeof *chunk + size);
    if (!chunk) err(1, "cannot hold the traffic");
    *chunk = (struct chunk){.due = now() + delay, .size = size};
    memcpy(chunk->bytes, buffer, size);
    struct side *side = &sides[fd];
    *(side->first ? &side->last->next : &side->first) = chunk;
    side->last = chunk;
}

static void end_stream(int fd) {
    int other = sides[fd].other;
    sides[fd].has_ended = 1;
    shutdown(other, SHUT_WR);
    if (sides[other].has_ended) {
        close(fd);
        close(other);
    }
}

/* A full socket is tried again later, so that one slow reader does not hold up the other links. */
static void forward(int fd, int64_t moment) {
    struct side *side = &sides[fd];
    for (struct chunk *chunk; (chunk = side->first) && chunk->due <= moment; free(chunk)) {
        if (chunk->size) {
            ssize_t left = chunk->size - chunk->sent;
            ssize_t sent = send(side->other, chunk->bytes + chunk->sent, left, MSG_DONTWAIT | MSG_NOSIGNAL);
            if (sent < 0 ? errno == EAGAIN : sent < left) {
                chunk->sent += sent < 0 ? 0 : sent;
                chunk->due = moment + RETRY;
                return;
            }
        } else {
            end_stream(fd);
        }
        side->first = chunk->next;
    }
}

int main(int count, char **arguments) {
    if (count != 4) errx(2, "usage: delay PORT SERVER_PORT MICROSECONDS");
    struct sockaddr_in address = loopback(arguments[1]);
    delay = atoll(arguments[3]) * 1000;
    prctl(PR_SET_TIMERSLACK, 1); /* By default a timer may be 50 microseconds late. */
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, SOMAXCONN))
        err(1, "cannot listen");
    poller = epoll_create1(0);
    watch(listener, -1);
    for (;;) {
        int64_t moment = now(), next = moment + SECOND;
        for (int fd = 0; fd <= highest; fd++) {
            forward(fd, moment);
            if (sides[fd].first && sides[fd].first->due < next) next = sides[fd].first->due;
        }
        /* The timeout of epoll_wait is in whole milliseconds, so ppoll does the waiting. */
        int64_t wait = next - now();
        struct timespec timeout = {wait / SECOND, wait % SECOND};
        if (wait > 0 && !ppoll(&(struct pollfd){poller, POLLIN, 0}, 1, &timeout, NULL)) continue;
        struct epoll_event events[MAX_EVENTS];
        for (int n = epoll_wait(poller, events, MAX_EVENTS, 0); n-- > 0;) {
            if (events[n].data.fd == listener) open_link(listener, loopback(arguments[2]));
            else receive(events[n].data.fd);
        }
    }
}
