// The device of vectors/device.json, which library.py turns into vectors.h.
#include "board.h"

struct vector {
    const char *topic, *envelope;
    size_t len;
    const char *payload;
    sealmq_status status;
};

#include "vectors.h"

static const uint8_t STUCK[SEALMQ_RANDOM_LEN];
static uint8_t state[SEALMQ_STATE_LEN];
static sealmq_device device;
static sealmq_stream stream;

// Starts the device as it left the factory, and gives what starting its stream gave.
static sealmq_status start(uint32_t tick, uint8_t suite) {
    memcpy(state, STORED_STATE, sizeof state);
    OK(sealmq_start(&device, tick, state, sizeof state, STUCK, sizeof STUCK, NULL, 0));
    return sealmq_stream_start(&stream, TOPIC, suite, 1);
}
