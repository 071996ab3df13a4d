/* An MCP server that costs next to nothing, so that a benchmark measures the client. It trusts its input, and so
 * listens on loopback only. It speaks just enough of the protocol for one read-only tool, `echo`, and for
 * `typed`, which also gives a structured result that has a schema.
 *
 *   sink COUNT_FILE stdio|json|sse|legacy REPLY_BYTES handshake|stateless [PEM_WITH_KEY_AND_CERTIFICATE]
 *
 * COUNT_FILE holds the tool calls received, as a 64-bit integer that several sinks may share. Over HTTP it prints
 * its URL. SIGUSR1 cuts a random connection, and SIGUSR2 forgets every session. It ends by itself after an hour. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/ssl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <unistd.h>

#define MAX_FDS 32768
#define REQUEST_ROOM 8192
#define HEAD_ROOM 512

struct peer {
    SSL *tls;
    size_t filled;
    char request[REQUEST_ROOM];
};

static struct peer *peers[MAX_FDS];
static atomic_long *calls;
static const char *mode;
static int stateless, highest_fd;
static long last_session, forgotten_up_to;
static volatile sig_atomic_t cut_wanted, amnesia_wanted;
static size_t reply_bytes;
/* A reply is built in place, with room in front for its HTTP head. */
static char *reply;

static int is(const char *name) { return strcmp(mode, name) == 0; }

static void send_all(int fd, const char *bytes, size_t size) {
    SSL *tls = peers[fd] ? peers[fd]->tls : NULL;
    while (size) {
        ssize_t sent = tls ? SSL_write(tls, bytes, size) : write(fd, bytes, size);
        if (sent <= 0) return;
        bytes += sent;
        size -= sent;
    }
}

/* Writes the answer to a message into `reply`, and returns its end. A notification has none. */
static char *respond(const char *message) {
    const char *id = strstr(message, "\"id\":");
    if (!id) return NULL;
    id += strlen("\"id\":");
    char *end = stpcpy(mempcpy(stpcpy(reply, "{\"jsonrpc\":\"2.0\",\"id\":"), id, strcspn(id, ",}")), ",");
    if (strstr(message, "\"tools/call\"")) {
        atomic_fetch_add(calls, 1);
        end = stpcpy(end, "\"result\":{");
        if (strstr(message, "\"typed\"")) end = stpcpy(end, "\"structuredContent\":{\"id\":7,\"state\":\"open\"},");
        end = stpcpy(end, "\"resultType\":\"complete\",\"content\":[{\"type\":\"text\",\"text\":\"");
        return stpcpy((char *)memset(end, 'x', reply_bytes) + reply_bytes, "\"}]}}");
    }
    if (strstr(message, "\"server/discover\""))
        return stpcpy(end, stateless ? "\"result\":{\"resultType\":\"complete\",\"supportedVersions\":[\"2026-07-28\"],"
                                       "\"capabilities\":{\"tools\":{}},\"ttlMs\":0,\"cacheScope\":\"public\"}}"
                                     : "\"error\":{\"code\":-32601,\"message\":\"no such method\"}}");
    if (strstr(message, "\"initialize\""))
        return stpcpy(end, "\"result\":{\"protocolVersion\":\"2025-11-25\",\"capabilities\":{\"tools\":{}},"
                           "\"serverInfo\":{\"name\":\"sink\",\"version\":\"1\"}}}");
    if (strstr(message, "\"tools/list\""))
        return stpcpy(end, "\"result\":{\"tools\":[{\"name\":\"echo\",\"inputSchema\":{\"type\":\"object\"},"
                           "\"annotations\":{\"readOnlyHint\":true}},{\"name\":\"typed\",\"inputSchema\":{\"type\":"
                           "\"object\"},\"outputSchema\":{\"type\":\"object\",\"required\":[\"id\",\"state\"],"
                           "\"properties\":{\"id\":{\"type\":\"integer\"},\"state\":{\"type\":\"string\"}}}}]}}");
    return stpcpy(end, "\"result\":{}}");
}

static void send_reply(int fd, const char *head, const char *end) {
    size_t size = strlen(head);
    send_all(fd, memcpy(reply - size, head, size), end - reply + size);
}

static void send_status(int fd, const char *status) {
    char head[HEAD_ROOM];
    send_all(fd, head, sprintf(head, "HTTP/1.1 %s\r\nContent-Length: 0\r\n\r\n", status));
}

static void serve(int fd, const char *head, const char *body) {
    char text[HEAD_ROOM], session[64] = "";
    const char *known = strcasestr(head, "mcp-session-id:"), *stream = strstr(head, "?stream=");
    if (head[0] == 'G' && is("legacy")) {
        const char *opening = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\nevent: endpoint\ndata: ";
        return send_all(fd, text, sprintf(text, "%s/mcp?stream=%d\n\n", opening, fd));
    }
    if (head[0] == 'D') return send_status(fd, "200 OK");
    if (head[0] != 'P' || (is("legacy") && !stream)) return send_status(fd, "405 Method Not Allowed");
    if (known && atol(known + strlen("mcp-session-id:")) <= forgotten_up_to) return send_status(fd, "404 Not Found");
    char *end = respond(body);
    if (!end || stream) {
        send_status(fd, "202 Accepted");
        if (end) send_reply(atoi(stream + strlen("?stream=")), "event: message\ndata: ", stpcpy(end, "\n\n"));
        return;
    }
    if (!known && strstr(body, "\"initialize\"")) sprintf(session, "Mcp-Session-Id: %ld\r\n", ++last_session);
    if (is("json")) {
        const char *form = "HTTP/1.1 200 OK\r\n%sContent-Type: application/json\r\nContent-Length: %td\r\n\r\n";
        sprintf(text, form, session, end - reply);
        return send_reply(fd, text, end);
    }
    const char *form = "HTTP/1.1 200 OK\r\n%sContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
                       "%tx\r\nevent: message\ndata: ";
    sprintf(text, form, session, end - reply + strlen("event: message\ndata: \n\n"));
    send_reply(fd, text, stpcpy(end, "\n\n\r\n0\r\n\r\n"));
}

static void drop(int fd) {
    SSL_free(peers[fd]->tls);
    free(peers[fd]);
    peers[fd] = NULL;
    close(fd);
}

/* Clients wait for each reply, so the buffer holds at most one request. */
static void receive(int fd) {
    struct peer *peer = peers[fd];
    char *free_space = peer->request + peer->filled;
    size_t room = REQUEST_ROOM - 1 - peer->filled;
    ssize_t got = peer->tls ? SSL_read(peer->tls, free_space, room) : read(fd, free_space, room);
    if (got <= 0) return drop(fd);
    peer->request[peer->filled += got] = 0;
    char *gap = strstr(peer->request, "\r\n\r\n");
    if (!gap) return;
    const char *length = strcasestr(peer->request, "content-length:");
    if (length && strlen(gap + 4) < strtoul(length + strlen("content-length:"), NULL, 10)) return;
    *gap = 0;
    peer->filled = 0;
    serve(fd, peer->request, gap + 4);
}

static void admit(int listener, int poller, SSL_CTX *context) {
    int fd = accept(listener, NULL, NULL), on = 1;
    if (fd < 0 || fd >= MAX_FDS) return;
    if (fd > highest_fd) highest_fd = fd;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    peers[fd] = calloc(1, sizeof(struct peer));
    if (context) {
        peers[fd]->tls = SSL_new(context);
        SSL_set_fd(peers[fd]->tls, fd);
        if (SSL_accept(peers[fd]->tls) <= 0) return drop(fd);
    }
    epoll_ctl(poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.fd = fd}});
}

static void on_signal(int number) { *(number == SIGUSR1 ? &cut_wanted : &amnesia_wanted) = 1; }

static void misbehave(void) {
    if (amnesia_wanted) forgotten_up_to = last_session;
    for (int tries = 0; cut_wanted && highest_fd && tries < 1000; tries++) {
        int fd = rand() % (highest_fd + 1);
        if (peers[fd]) drop(fd), cut_wanted = 0;
    }
    cut_wanted = amnesia_wanted = 0;
}

static int serve_http(const char *pem) {
    SSL_CTX *context = pem ? SSL_CTX_new(TLS_server_method()) : NULL;
    if (pem && !(SSL_CTX_use_certificate_chain_file(context, pem) && SSL_CTX_use_PrivateKey_file(context, pem, 1)))
        return 1;
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0), poller = epoll_create1(0);
    if (bind(listener, (void *)&address, size) || listen(listener, SOMAXCONN)) return 1;
    getsockname(listener, (void *)&address, &size);
    printf("%s://127.0.0.1:%d/mcp\n", pem ? "https" : "http", ntohs(address.sin_port));
    fflush(stdout);
    signal(SIGUSR1, on_signal);
    signal(SIGUSR2, on_signal);
    epoll_ctl(poller, EPOLL_CTL_ADD, listener, &(struct epoll_event){EPOLLIN, {.fd = listener}});
    for (struct epoll_event events[512];; misbehave())
        for (int ready = epoll_wait(poller, events, 512, -1), i = 0; i < ready; i++)
            events[i].data.fd == listener ? admit(listener, poller, context) : receive(events[i].data.fd);
}

int main(int count, char **arguments) {
    if (count < 5) return 2;
    calls = mmap(NULL, sizeof *calls, PROT_READ | PROT_WRITE, MAP_SHARED, open(arguments[1], O_RDWR), 0);
    mode = arguments[2];
    reply_bytes = strtoul(arguments[3], NULL, 10);
    stateless = strcmp(arguments[4], "stateless") == 0;
    reply = (char *)malloc(reply_bytes + HEAD_ROOM + REQUEST_ROOM) + HEAD_ROOM;
    signal(SIGPIPE, SIG_IGN);
    alarm(3600);
    if (!is("stdio")) return serve_http(count > 5 ? arguments[5] : NULL);
    for (char line[REQUEST_ROOM], *end; fgets(line, sizeof line, stdin);)
        if ((end = respond(line))) send_reply(STDOUT_FILENO, "", stpcpy(end, "\n"));
    return 0;
}
