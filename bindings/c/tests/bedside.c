// Firmware that talks MQTT 3.1.1 to a real gateway through its serial port. Each start logs in,
// learns the time, moves to a new secret if asked, and sends three readings and a heartbeat.
#include "board.h"
#include "sealmq_identity.h"

#define TOPIC "ward1/bed4/pulse"
#define REQUESTS SEALMQ_REQUEST_TOPIC(SEALMQ_GATEWAY, SEALMQ_NAME)
#define ANSWERS SEALMQ_ANSWER_TOPIC(SEALMQ_GATEWAY, SEALMQ_NAME)
#define RECEIPTS SEALMQ_RECEIPT_TOPIC(SEALMQ_GATEWAY, SEALMQ_NAME)

enum { CONNECT = 0x10, CONNACK = 0x20, PUBLISH = 0x30, PUBACK = 0x40, SUBSCRIBE = 0x82, SUBACK = 0x90 };

static sealmq_device device;
static sealmq_stream stream;
static uint8_t packet[256], reply[127];
static size_t packet_len;

static void put(const void *bytes, size_t len) {
    CHECK(packet_len + len <= sizeof packet);
    memcpy(packet + packet_len, bytes, len);
    packet_len += len;
}

static void put_text(const char *text) {
    put((uint8_t[]){0, (uint8_t)strlen(text)}, 2), put(text, strlen(text));
}

static void send(uint8_t kind) {
    board_send(kind), board_send((uint8_t)packet_len);
    if (packet_len > 127) {
        board_send(1);
    }
    for (size_t at = 0; at < packet_len; at++) {
        board_send(packet[at]);
    }
    packet_len = 0;
}

// Reads packets into `reply` until one is of this kind, and gives its length.
static size_t await(uint8_t kind) {
    for (;;) {
        uint8_t found = board_receive(), len = board_receive();
        CHECK(len <= sizeof reply);
        for (size_t at = 0; at < len; at++) {
            reply[at] = board_receive();
        }
        if (found == kind) {
            return len;
        }
    }
}

static const uint8_t *await_message(const char *topic, size_t *len) {
    do {
        *len = await(PUBLISH) - 2 - reply[1];
    } while (reply[1] != strlen(topic) || memcmp(reply + 2, topic, reply[1]));
    return reply + 2 + reply[1];
}

static void publish(const char *topic, uint8_t qos, const uint8_t *bytes, size_t len) {
    static uint8_t id;
    put_text(topic), put((uint8_t[]){0, ++id}, 2 * qos), put(bytes, len), send(PUBLISH | qos << 1);
}

static void start(void) {
    uint8_t state[SEALMQ_STATE_LEN] = SEALMQ_FIRST_STATE, random[SEALMQ_RANDOM_LEN];
    board_load("flash", state, sizeof state);
    CHECK(board_load("/dev/urandom", random, sizeof random));
    OK(sealmq_start(&device, board_millis(), state, sizeof state, random, sizeof random,
                    (const uint8_t *)"board 1", 7));
    board_store("flash", state, sizeof state);
    OK(sealmq_stream_start(&stream, TOPIC, SEALMQ_ASCON_AEAD128, 1));
}

static void connect(void) {
    char password[SEALMQ_PASSWORD_SIZE];
    OK(sealmq_login(&device, SEALMQ_GATEWAY, password, sizeof password));
    say("password "), say(password), say("\n");
    put_text("MQTT"), put("\x04\xc2\x00\x3c", 4);
    put_text(SEALMQ_NAME), put_text(SEALMQ_NAME), put_text(password), send(CONNECT);
    CHECK(await(CONNACK) == 2 && reply[1] == 0);
    put("\0\xff", 2), put_text(ANSWERS), put("", 1), put_text(RECEIPTS), put("", 1), send(SUBSCRIBE);
    CHECK(await(SUBACK) == 4 && reply[2] == 0 && reply[3] == 0);
}

// Says hello until it has the time and a secret that is not due. On a busy machine an answer can
// come too late to give the time.
static void greet(void) {
    uint8_t hello[SEALMQ_HELLO_LEN], state[SEALMQ_STATE_LEN];
    uint64_t time;
    for (;;) {
        while (sealmq_hello(&device, board_millis(), hello, sizeof hello) == SEALMQ_NO) {
        }
        publish(REQUESTS, 0, hello, sizeof hello);
        size_t len;
        uint8_t *answer = (uint8_t *)await_message(ANSWERS, &len);
        answer[1] ^= 1;
        CHECK(sealmq_take_answer(&device, board_millis(), answer, len) == SEALMQ_NOT_AUTHENTIC);
        answer[1] ^= 1;
        sealmq_status status = sealmq_take_answer(&device, board_millis(), answer, len);
        CHECK(sealmq_take_answer(&device, board_millis(), answer, len) == SEALMQ_NOT_AUTHENTIC);
        CHECK(status == SEALMQ_OK || status == SEALMQ_RENEW);
        if (status == SEALMQ_RENEW) {
            OK(sealmq_ratchet(&device, state, sizeof state));
            board_store("flash", state, sizeof state);
            say("ratcheted 1\n");
        } else if (sealmq_time(&device, board_millis(), &time) == SEALMQ_OK) {
            report("time", (uint32_t)(time / 1000000));
            return;
        }
    }
}

static void send_reading(char digit) {
    uint8_t reading[] = {'7', (uint8_t)digit}, envelope[sizeof reading + SEALMQ_OVERHEAD];
    OK(sealmq_seal(&device, &stream, board_millis(), 0, reading, sizeof reading, envelope,
                   sizeof envelope));
    publish(TOPIC, 1, envelope, sizeof envelope);
    size_t len;
    const uint8_t *message = await_message(RECEIPTS, &len);
    sealmq_receipt receipt;
    OK(sealmq_take_receipt(&device, &stream, message, len, &receipt));
    OK(sealmq_covers(&receipt, envelope, sizeof envelope));
    CHECK(receipt.refusal == 0);
}

int main(void) {
    start(), connect(), greet();
    send_reading('1'), send_reading('2'), send_reading('3');
    uint8_t beat[SEALMQ_HEARTBEAT_LEN];
    OK(sealmq_heartbeat(&device, &stream, board_millis(), 1, beat, sizeof beat));
    publish(TOPIC, 1, beat, sizeof beat);
    uint8_t id = packet[2 + strlen(TOPIC) + 1];
    while (await(PUBACK), reply[1] != id) {
    }
    return 0;
}
