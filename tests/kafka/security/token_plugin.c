/* A librdkafka plugin that logs in with the token in $TOKEN. kcat itself has only unsigned ones,
 * unless its librdkafka was built with curl. The prototypes spare the tests librdkafka's headers. */

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <time.h>

typedef int on_new(void *client, const void *conf, void *opaque, char *error, size_t size);
typedef int on_thread_start(void *client, int type, const char *name, void *opaque);

int rd_kafka_conf_interceptor_add_on_new(void *conf, const char *name, on_new *hook, void *opaque);
int rd_kafka_interceptor_add_on_thread_start(void *client, const char *name, on_thread_start *hook,
                                             void *opaque);
int rd_kafka_oauthbearer_set_token(void *client, const char *token, int64_t expiry_ms,
                                   const char *principal, const char **extensions, size_t count,
                                   char *error, size_t size);

enum { MAIN_THREAD = 0, HOUR_SECONDS = 3600 };

/* Whatever the token says, librdkafka is told that it lasts, so that the broker is the judge. */
static int set_token(void *client, int type, const char *name, void *opaque) {
    char error[256];
    int64_t expiry_ms = (int64_t)(time(NULL) + HOUR_SECONDS) * 1000;
    if (type != MAIN_THREAD) {
        return 0;
    }
    return rd_kafka_oauthbearer_set_token(client, getenv("TOKEN"), expiry_ms, "unused", NULL, 0,
                                          error, sizeof error);
}

/* A new client cannot take a token yet. */
static int await_threads(void *client, const void *conf, void *opaque, char *error, size_t size) {
    return rd_kafka_interceptor_add_on_thread_start(client, "token", set_token, NULL);
}

int conf_init(void *conf, void **opaque, char *error, size_t size) {
    return rd_kafka_conf_interceptor_add_on_new(conf, "token", await_threads, NULL);
}
