// Seals each line of its input and publishes it with libmosquitto, waiting for its receipt.
//
//     sealmq device add bed4 --site SITE --topic 'ward1/bed4/#' --firmware --out bed4
//     echo 72 | bedside bed4/state localhost 1883 GATEWAY bed4 ward1/bed4/pulse
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <mosquitto.h>
#include <sealmq.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

static sealmq_device device;
static sealmq_stream stream;
static char requests[256], answers[256], receipts[256];
static uint8_t state[SEALMQ_STATE_LEN], envelope[1024 + SEALMQ_OVERHEAD];
static size_t unconfirmed; // The envelope's length, until its receipt comes.
static bool subscribed, renew;

static uint32_t tick(void) {
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return (uint32_t)(now.tv_sec * 1000 + now.tv_nsec / 1000000);
}

static sealmq_status must(sealmq_status status) {
    if (status < 0) errx(1, "sealmq: %s", sealmq_status_text(status));
    return status;
}

static void must_mqtt(int result) {
    if (result) errx(1, "MQTT: %s", mosquitto_strerror(result));
}

static void store(int file) {
    if (pwrite(file, state, sizeof state, 0) != sizeof state || fsync(file)) err(1, "state");
}

static void on_connect(struct mosquitto *mqtt, void *context, int refusal) {
    (void)context;
    if (refusal) errx(1, "%s", mosquitto_connack_string(refusal));
    must_mqtt(mosquitto_subscribe_multiple(mqtt, NULL, 2, (char *[]){answers, receipts}, 0, 0, NULL));
    subscribed = true;
}

// Anyone on the link can send these, so what does not verify is ignored.
static void on_message(struct mosquitto *mqtt, void *context, const struct mosquitto_message *message) {
    (void)mqtt, (void)context;
    size_t len = (size_t)message->payloadlen;
    sealmq_receipt receipt;
    if (!strcmp(message->topic, answers)) {
        renew |= sealmq_take_answer(&device, tick(), message->payload, len) == SEALMQ_RENEW;
    } else if (sealmq_take_receipt(&device, &stream, message->payload, len, &receipt) == SEALMQ_OK &&
               sealmq_covers(&receipt, envelope, unconfirmed) == SEALMQ_OK) {
        if (receipt.refusal) errx(1, "the gateway does not allow this topic or suite");
        unconfirmed = 0;
    }
}

// Runs the connection until the device has the time and its receipt.
static void settle(struct mosquitto *mqtt) {
    uint8_t hello[SEALMQ_HELLO_LEN];
    uint64_t time;
    for (uint32_t since = tick(); unconfirmed || must(sealmq_time(&device, tick(), &time));) {
        if (tick() - since > 60000) errx(1, "the gateway does not answer");
        if (subscribed && must(sealmq_hello(&device, tick(), hello, sizeof hello)) == SEALMQ_OK)
            must_mqtt(mosquitto_publish(mqtt, NULL, requests, sizeof hello, hello, 0, false));
        must_mqtt(mosquitto_loop(mqtt, 500, 1));
    }
}

int main(int argc, char **argv) {
    if (argc != 7) errx(2, "usage: bedside STATE_FILE HOST PORT GATEWAY NAME TOPIC");
    const char *gateway = argv[4], *name = argv[5], *topic = argv[6];
    snprintf(requests, sizeof requests, SEALMQ_REQUEST_TOPIC("%s", "%s"), gateway, name);
    snprintf(answers, sizeof answers, SEALMQ_ANSWER_TOPIC("%s", "%s"), gateway, name);
    snprintf(receipts, sizeof receipts, SEALMQ_RECEIPT_TOPIC("%s", "%s"), gateway, name);

    uint8_t random[SEALMQ_RANDOM_LEN];
    long serial = gethostid();
    int file = open(argv[1], O_RDWR);
    if (file < 0 || read(file, state, sizeof state) < 0) err(1, "%s", argv[1]);
    if (getentropy(random, sizeof random)) err(1, "getentropy");
    must(sealmq_start(&device, tick(), state, sizeof state, random, sizeof random,
                      (uint8_t *)&serial, sizeof serial));
    store(file);
    must(sealmq_stream_start(&stream, topic, SEALMQ_ASCON_AEAD128, 1));

    char password[SEALMQ_PASSWORD_SIZE], line[1024];
    must(sealmq_login(&device, gateway, password, sizeof password));
    mosquitto_lib_init();
    struct mosquitto *mqtt = mosquitto_new(name, true, NULL);
    must_mqtt(mosquitto_username_pw_set(mqtt, name, password));
    mosquitto_connect_callback_set(mqtt, on_connect);
    mosquitto_message_callback_set(mqtt, on_message);
    must_mqtt(mosquitto_connect(mqtt, argv[2], atoi(argv[3]), 0));

    while (settle(mqtt), fgets(line, sizeof line, stdin)) {
        if (renew) {
            must(sealmq_ratchet(&device, state, sizeof state));
            store(file);
            renew = false;
        }
        size_t len = strcspn(line, "\r\n");
        must(sealmq_seal(&device, &stream, tick(), 0, (uint8_t *)line, len, envelope, sizeof envelope));
        unconfirmed = len + SEALMQ_OVERHEAD;
        must_mqtt(mosquitto_publish(mqtt, NULL, topic, (int)unconfirmed, envelope, 1, false));
    }

    must(sealmq_heartbeat(&device, &stream, tick(), 0, envelope, sizeof envelope));
    must_mqtt(mosquitto_publish(mqtt, NULL, topic, SEALMQ_HEARTBEAT_LEN, envelope, 1, false));
    must_mqtt(mosquitto_disconnect(mqtt));
    mosquitto_destroy(mqtt);
    return 0;
}
