/* A librdkafka share consumer that follows the plan in each record's key, as Sharers.java does.
 * It prints each delivery as a line of JSON, and ends after as many as it is told to expect.
 *
 * usage: sharer BROKER GROUP TOPIC DELIVERIES */

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <rdkafka.h>

enum { POLL_MS = 100, PATIENCE_SECONDS = 120 };

static void fail(const char *what, const char *why) {
    fprintf(stderr, "cannot %s: %s\n", what, why);
    exit(1);
}

static void check_code(const char *what, rd_kafka_resp_err_t code) {
    if (code != RD_KAFKA_RESP_ERR_NO_ERROR) {
        fail(what, rd_kafka_err2str(code));
    }
}

static void check(const char *what, const rd_kafka_error_t *error) {
    if (error != NULL) {
        fail(what, rd_kafka_error_string(error));
    }
}

static rd_kafka_share_t *join(const char *broker, const char *group, const char *topic) {
    const char *settings[][2] = {
        {"bootstrap.servers", broker},
        {"group.id", group},
        {"share.acknowledgement.mode", "explicit"},
        {"max.poll.records", "10"},
        {"fetch.wait.max.ms", "100"},
    };
    char why[512];
    rd_kafka_conf_t *conf = rd_kafka_conf_new();
    for (size_t i = 0; i < sizeof settings / sizeof *settings; i++) {
        if (rd_kafka_conf_set(conf, settings[i][0], settings[i][1], why, sizeof why) != 0) {
            fail("configure", why);
        }
    }
    rd_kafka_share_t *consumer = rd_kafka_share_consumer_new(conf, why, sizeof why);
    if (consumer == NULL) {
        fail("start", why);
    }
    rd_kafka_topic_partition_list_t *topics = rd_kafka_topic_partition_list_new(1);
    rd_kafka_topic_partition_list_add(topics, topic, RD_KAFKA_PARTITION_UA);
    check_code("subscribe", rd_kafka_share_subscribe(consumer, topics));
    rd_kafka_topic_partition_list_destroy(topics);
    return consumer;
}

static void follow_plan(rd_kafka_share_t *consumer, const rd_kafka_message_t *record) {
    check_code("read a record", record->err);
    int count = rd_kafka_message_delivery_count(record);
    char plan[128];
    snprintf(plan, sizeof plan, "%.*s", (int)record->key_len, (const char *)record->key);
    const char *step = strtok(plan, " "), *next;
    for (int i = 1; i < count && (next = strtok(NULL, " ")) != NULL; i++) {
        step = next;
    }
    rd_kafka_share_AcknowledgeType_t type = RD_KAFKA_SHARE_ACKNOWLEDGE_TYPE_ACCEPT;
    if (strcmp(step, "release") == 0) {
        type = RD_KAFKA_SHARE_ACKNOWLEDGE_TYPE_RELEASE;
    } else if (strcmp(step, "reject") == 0) {
        type = RD_KAFKA_SHARE_ACKNOWLEDGE_TYPE_REJECT;
    }
    check_code("acknowledge", rd_kafka_share_acknowledge_type(consumer, record, type));
    printf("{\"member\": 0, \"partition\": %" PRId32 ", \"offset\": %" PRId64 ", \"count\": %d, "
           "\"value\": \"%.*s\", \"step\": \"%s\"}\n",
           record->partition, record->offset, count, (int)record->len,
           (const char *)record->payload, step);
}

static void commit(rd_kafka_share_t *consumer) {
    rd_kafka_topic_partition_list_t *answers = NULL;
    check("commit", rd_kafka_share_commit_sync(consumer, PATIENCE_SECONDS * 1000, &answers));
    if (answers == NULL) {
        fail("commit", "no partition has answered");
    }
    for (int i = 0; i < answers->cnt; i++) {
        check_code("commit in a partition", answers->elems[i].err);
    }
    rd_kafka_topic_partition_list_destroy(answers);
}

int main(int argc, char **argv) {
    if (argc != 5) {
        fail("start", "it takes a broker, a group, a topic and a number of deliveries");
    }
    rd_kafka_share_t *consumer = join(argv[1], argv[2], argv[3]);
    time_t deadline = time(NULL) + PATIENCE_SECONDS;
    for (long left = atol(argv[4]); left > 0;) {
        if (time(NULL) > deadline) {
            fail("finish", "some deliveries are missing");
        }
        rd_kafka_messages_t *records = NULL;
        check("poll", rd_kafka_share_poll(consumer, POLL_MS, &records));
        if (records != NULL) {
            for (size_t i = 0; i < rd_kafka_messages_count(records); i++, left--) {
                follow_plan(consumer, rd_kafka_messages_get(records, i));
            }
            commit(consumer);
            rd_kafka_messages_destroy(records);
        }
    }
    check("close", rd_kafka_share_consumer_close(consumer));
    check("end", rd_kafka_share_destroy(consumer));
    return 0;
}
