// The vector file, and what each call does with bad arguments. It runs on Linux and on a Cortex-M4.
#include "fixture.h"

static sealmq_device other_device;
static sealmq_stream other_stream;
static uint8_t envelope[128], second[128];

static uint64_t number(const uint8_t *bytes, size_t len) {
    return len ? number(bytes, len - 1) << 8 | bytes[len - 1] : 0;
}

#define FLAGS(envelope) (envelope)[2]
#define EPOCH(envelope) number((envelope) + 3, 2)
#define STREAM(envelope) ((envelope) + 9)
#define SEQUENCE(envelope) number((envelope) + 21, 4)
#define TIME(envelope) number((envelope) + 25, 7)

static sealmq_status seal(uint32_t tick, uint8_t *out) {
    return sealmq_seal(&device, &stream, tick, 0, (const uint8_t *)"72", 2, out, 50);
}

static void envelope_vectors(void) {
    uint32_t passed = 0;
    start(0, SEALMQ_ASCON_AEAD128);
    for (const struct vector *it = VECTORS; it->topic; it++) {
        memcpy(envelope, it->envelope, it->len);
        sealmq_status status = sealmq_open(&device, it->topic, envelope, it->len);
        if (status == SEALMQ_NO_SUITE) {
            CHECK(sealmq_stream_start(&stream, TOPIC, envelope[1], 1) == SEALMQ_NO_SUITE);
            continue;
        }
        CHECK(status == it->status);
        passed++;
        if (status == SEALMQ_OK) {
            // A stream's id cannot be chosen, so what is sealed is checked by opening it too.
            const uint8_t *payload = (const uint8_t *)it->payload;
            size_t len = it->len - SEALMQ_OVERHEAD;
            CHECK(!memcmp(envelope + SEALMQ_HEADER_LEN, payload, len));
            OK(sealmq_stream_start(&stream, it->topic, envelope[1], 1));
            OK(sealmq_seal(&device, &stream, 0, 0, payload, len, second, it->len));
            CHECK(second[1] == envelope[1] && (!len || memcmp(second + 32, payload, len)));
            OK(sealmq_open(&device, it->topic, second, it->len));
            CHECK(!memcmp(second + SEALMQ_HEADER_LEN, payload, len));
        }
    }
    report("vectors", passed);
}

static void login_and_ratchet_vectors(void) {
    char password[SEALMQ_PASSWORD_SIZE];
    start(0, SEALMQ_ASCON_AEAD128);
    OK(sealmq_login(&device, LOGIN_NODE, password, sizeof password));
    CHECK(!memcmp(password, LOGIN_PASSWORD, sizeof password));
    OK(sealmq_login(&device, LOGIN_NODE, password, sizeof password));
    CHECK(memcmp(password, LOGIN_PASSWORD, sizeof password));

    OK(seal(0, envelope));
    OK(sealmq_ratchet(&device, state, sizeof state));
    CHECK(!memcmp(state + 11, NEXT_SECRET, 32));
    OK(seal(0, second));
    CHECK(EPOCH(second) == 2 && SEQUENCE(second) == 0 && memcmp(STREAM(envelope), STREAM(second), 12));
    CHECK(sealmq_open(&device, TOPIC, envelope, 50) == SEALMQ_NOT_AUTHENTIC);
    OK(sealmq_open(&device, TOPIC, second, 50));
}

static void receipts_and_heartbeats(void) {
    sealmq_receipt receipt;
    start(0, SEALMQ_ASCON_AEAD128);
    for (size_t at = 0; at < sizeof RECEIPT; at++) {
        memcpy(second, RECEIPT, sizeof RECEIPT);
        CHECK(sealmq_take_receipt(&device, &stream, second, at, &receipt) == SEALMQ_MALFORMED);
        second[at] ^= 1;
        CHECK(sealmq_take_receipt(&device, &stream, second, sizeof RECEIPT, &receipt) < 0);
    }
    OK(sealmq_stream_start(&other_stream, "another/topic", SEALMQ_ASCON_AEAD128, 1));
    CHECK(sealmq_take_receipt(&device, &other_stream, RECEIPT, sizeof RECEIPT, &receipt) ==
          SEALMQ_NOT_AUTHENTIC);
    OK(sealmq_take_receipt(&device, &stream, RECEIPT, sizeof RECEIPT, &receipt));
    CHECK(receipt.first == 0 && receipt.last == 63 && receipt.refusal == 0);
    memcpy(second, VECTORS->envelope, VECTORS->len);
    OK(sealmq_covers(&receipt, second, VECTORS->len));
    second[24] = 64;
    CHECK(sealmq_covers(&receipt, second, VECTORS->len) == SEALMQ_NO);
    OK(seal(0, envelope));
    CHECK(sealmq_covers(&receipt, envelope, 50) == SEALMQ_NO);

    // The receipt was for a stream from before this start, so heartbeats name that as the previous.
    for (uint32_t count = 0; count < 2; count++) {
        OK(sealmq_heartbeat(&device, &stream, 0, 5, second, SEALMQ_HEARTBEAT_LEN));
        CHECK(FLAGS(second) == 16 && SEQUENCE(second) == count);
        CHECK(memcmp(STREAM(second), STREAM(envelope), 12));
        OK(sealmq_open(&device, TOPIC, second, SEALMQ_HEARTBEAT_LEN));
        const uint8_t *beat = second + SEALMQ_HEADER_LEN;
        CHECK(!memcmp(beat + 9, STREAM(envelope), 12) && number(beat + 21, 4) == 0);
        CHECK(!memcmp(beat + 25, receipt.stream, 12) && number(beat + 37, 4) == 64 && beat[41] == 5);
        OK(seal(0, envelope));
        CHECK(SEQUENCE(envelope) == count + 1);
        OK(sealmq_open(&device, TOPIC, envelope, 50));
    }
}

static void a_stuck_generator_repeats_no_stream(void) {
    start(0, SEALMQ_ASCON_AEAD128);
    OK(seal(0, envelope));
    OK(sealmq_stream_start(&stream, TOPIC, SEALMQ_ASCON_AEAD128, 1));
    OK(seal(0, second));
    CHECK(memcmp(STREAM(envelope), STREAM(second), 12));
    OK(sealmq_start(&device, 0, state, sizeof state, STUCK, sizeof STUCK, NULL, 0));
    OK(sealmq_stream_start(&stream, TOPIC, SEALMQ_ASCON_AEAD128, 1));
    OK(seal(0, second));
    CHECK(memcmp(STREAM(envelope), STREAM(second), 12));
}

static void the_tick_may_wrap_or_lag(void) {
    uint64_t time;
    start(UINT32_MAX - 4, SEALMQ_ASCON_AEAD128);
    OK(seal(UINT32_MAX - 4, envelope));
    OK(sealmq_hello(&device, UINT32_MAX - 4, second, sizeof second));
    OK(seal(5, second));
    CHECK(TIME(second) - TIME(envelope) == 10000 && FLAGS(second) == 0);
    OK(seal(UINT32_MAX, envelope));
    CHECK(TIME(second) == TIME(envelope) && sealmq_time(&device, 5, &time) == SEALMQ_NO);
    CHECK(sealmq_hello(&device, 1994, second, sizeof second) == SEALMQ_NO);
    OK(sealmq_hello(&device, 1995, second, sizeof second));
}

static void flags_and_sealing_in_place(void) {
    start(0, SEALMQ_ASCON_AEAD128);
    OK(sealmq_stream_start(&stream, "h\xc3\xb4pital/x", SEALMQ_ASCON_AEAD128, 0));
    memcpy(envelope + SEALMQ_HEADER_LEN, "72", 2);
    OK(sealmq_seal(&device, &stream, 0, SEALMQ_RETAIN | SEALMQ_URGENT, envelope + 32, 2, envelope, 50));
    OK(sealmq_open(&device, "h\xc3\xb4pital/x", envelope, 50));
    CHECK(FLAGS(envelope) == (1 | 2 | 32) && !memcmp(envelope + 32, "72", 2));
    OK(sealmq_seal(&device, &stream, 0, 0, NULL, 0, envelope, 48));
}

static void bad_pointers(void) {
    sealmq_receipt receipt;
    uint8_t *out = envelope;
    start(0, SEALMQ_ASCON_AEAD128);
    sealmq_device *odd = (sealmq_device *)((uintptr_t)&other_device + 1);
    const sealmq_status found[] = {
        sealmq_start(NULL, 0, state, 48, STUCK, 32, NULL, 0),
        sealmq_start(odd, 0, state, 48, STUCK, 32, NULL, 0),
        sealmq_start(&device, 0, NULL, 48, STUCK, 32, NULL, 0),
        sealmq_start(&device, 0, state, 48, NULL, 32, NULL, 0),
        sealmq_start(&device, 0, state, 48, STUCK, 32, NULL, 1),
        sealmq_login(NULL, "a", (char *)out, 63),
        sealmq_login(&device, NULL, (char *)out, 63),
        sealmq_login(&device, "a", NULL, 63),
        sealmq_hello(odd, 0, out, 23),
        sealmq_hello(&device, 0, NULL, 23),
        sealmq_take_answer(&device, 0, NULL, 41),
        sealmq_time(&device, 0, NULL),
        sealmq_ratchet(&device, NULL, 48),
        sealmq_stream_start(NULL, "a", SEALMQ_ASCON_AEAD128, 1),
        sealmq_stream_start(&stream, NULL, SEALMQ_ASCON_AEAD128, 1),
        sealmq_seal(&device, NULL, 0, 0, second, 2, out, 50),
        sealmq_seal(&device, &stream, 0, 0, NULL, 2, out, 50),
        sealmq_seal(&device, &stream, 0, 0, second, 2, NULL, 50),
        sealmq_seal(&device, &stream, 0, 0, out + 31, 2, out, 50),
        sealmq_heartbeat(&device, &stream, 0, 5, NULL, 90),
        sealmq_take_receipt(&device, &stream, NULL, 38, &receipt),
        sealmq_take_receipt(&device, &stream, RECEIPT, 38, NULL),
        sealmq_covers(NULL, out, 50),
        sealmq_open(&device, TOPIC, NULL, 50),
        sealmq_stream_stop(NULL),
        sealmq_stop(NULL),
    };
    for (uint32_t at = 0; at < sizeof found / sizeof *found; at++) {
        check(found[at] == SEALMQ_BAD_POINTER, "bad_pointers, counting its calls as lines", at);
    }
}

static void bad_lengths_and_arguments(void) {
    static char long_topic[1026];
    uint8_t *out = envelope;
    start(0, SEALMQ_ASCON_AEAD128);
    CHECK(sealmq_start(&device, 0, state, 47, STUCK, 32, NULL, 0) == SEALMQ_BAD_LENGTH);
    CHECK(sealmq_start(&device, 0, state, 48, STUCK, 31, NULL, 0) == SEALMQ_BAD_LENGTH);
    CHECK(sealmq_login(&device, "a", (char *)out, 62) == SEALMQ_BAD_LENGTH);
    CHECK(sealmq_hello(&device, 0, out, 22) == SEALMQ_BAD_LENGTH);
    CHECK(sealmq_take_answer(&device, 0, out, SIZE_MAX) == SEALMQ_BAD_LENGTH);
    CHECK(sealmq_ratchet(&device, out, 47) == SEALMQ_BAD_LENGTH);
    CHECK(sealmq_seal(&device, &stream, 0, 0, second, 2, out, 49) == SEALMQ_BAD_LENGTH);
    CHECK(sealmq_seal(&device, &stream, 0, 0, second, SIZE_MAX - 9, out, 50) == SEALMQ_BAD_LENGTH);
    CHECK(sealmq_seal(&device, &stream, 0, 0, second, (16 << 20) + 1, out, 17 << 20) == SEALMQ_BAD_LENGTH);
    CHECK(sealmq_heartbeat(&device, &stream, 0, 5, out, 89) == SEALMQ_BAD_LENGTH);
    CHECK(sealmq_seal(&device, &stream, 0, 4, second, 2, out, 50) == SEALMQ_BAD_ARGUMENT);
    CHECK(sealmq_stream_start(&stream, "a", SEALMQ_ASCON_AEAD128, 2) == SEALMQ_BAD_ARGUMENT);
    CHECK(sealmq_stream_start(&stream, "a", 0, 1) == SEALMQ_NO_SUITE);
    memset(long_topic, 'a', sizeof long_topic - 1);
    const char *topics[] = {"", "ward1/#", "+/x", "\xff", long_topic};
    for (size_t at = 0; at < 5; at++) {
        CHECK(sealmq_stream_start(&stream, topics[at], SEALMQ_ASCON_AEAD128, 1) == SEALMQ_BAD_ARGUMENT);
    }
    state[20] ^= 1;
    CHECK(sealmq_start(&device, 0, state, 48, STUCK, 32, NULL, 0) == SEALMQ_BAD_STATE);
    // None of that used a sequence number or moved the secret on.
    OK(seal(0, out));
    CHECK(EPOCH(out) == 1 && SEQUENCE(out) == 0);
    CHECK(!memcmp(sealmq_status_text(SEALMQ_OK), "ok", 3));
    CHECK(!memcmp(sealmq_status_text(SEALMQ_NOT_AUTHENTIC), "not authentic", 13));
    CHECK(!memcmp(sealmq_status_text(INT32_MIN), "unknown", 8));
}

static void copies_and_stopped_ones_are_refused(void) {
    static const sealmq_device zeros;
    start(0, SEALMQ_ASCON_AEAD128);
    other_device = device, other_stream = stream;
    CHECK(sealmq_seal(&device, &other_stream, 0, 0, NULL, 0, envelope, 48) == SEALMQ_NOT_STARTED);
    CHECK(sealmq_seal(&other_device, &stream, 0, 0, NULL, 0, envelope, 48) == SEALMQ_NOT_STARTED);
    CHECK(sealmq_seal(&device, (sealmq_stream *)&device, 0, 0, NULL, 0, envelope, 48) == SEALMQ_NOT_STARTED);
    OK(sealmq_stream_stop(&stream));
    CHECK(seal(0, envelope) == SEALMQ_NOT_STARTED && !memcmp(&stream, &zeros, sizeof stream));
    OK(sealmq_stop(&device));
    CHECK(!memcmp(&device, &zeros, sizeof device));
}

int main(void) {
    envelope_vectors();
    login_and_ratchet_vectors();
    receipts_and_heartbeats();
    a_stuck_generator_repeats_no_stream();
    the_tick_may_wrap_or_lag();
    flags_and_sealing_in_place();
    bad_pointers();
    bad_lengths_and_arguments();
    copies_and_stopped_ones_are_refused();
    return 0;
}
