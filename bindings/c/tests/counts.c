// Counts instructions. Under QEMU's `-icount shift=10` each takes 1,024 ns, which is 25.6 cycles of
// the board's counter.
#include "fixture.h"

static uint8_t payload[1024], envelope[1024 + SEALMQ_OVERHEAD];

#define COUNT(work) __extension__({                  \
    uint32_t before = board_cycles();                \
    work;                                            \
    (uint32_t)((board_cycles() - before) * 10ull / 256); \
})

static uint32_t seal(size_t len) {
    return COUNT(OK(sealmq_seal(&device, &stream, 0, 0, payload, len, envelope, sizeof envelope)));
}

int main(void) {
    uint32_t left = 50000;
    uint32_t known = COUNT(__asm__ volatile("1: subs %0, #1; bne 1b" : "+r"(left) : : "cc"));
    CHECK(known >= 100000 && known < 100020);

    for (uint8_t suite = 1; suite <= 8; suite++) {
        if (start(0, suite) == SEALMQ_OK) {
            // The first message also derives the key.
            seal(0);
            say_number(suite);
            for (size_t len = 16; len <= 1024; len *= 4) {
                say(" "), say_number(seal(len));
            }
            say("\n");
        }
    }

    char password[SEALMQ_PASSWORD_SIZE];
    sealmq_receipt receipt;
    report("start", COUNT(OK(start(0, SEALMQ_ASCON_AEAD128))));
    report("login", COUNT(OK(sealmq_login(&device, LOGIN_NODE, password, sizeof password))));
    report("hello", COUNT(OK(sealmq_hello(&device, 0, envelope, sizeof envelope))));
    report("first_message", seal(16));
    report("receipt", COUNT(OK(sealmq_take_receipt(&device, &stream, RECEIPT, sizeof RECEIPT, &receipt))));
    report("heartbeat", COUNT(OK(sealmq_heartbeat(&device, &stream, 0, 5, envelope, sizeof envelope))));
    report("state", sizeof device + sizeof stream);

    // The deepest call, to check the figure that stack.py reads from the code.
    volatile uint32_t *top, *at;
    __asm__ volatile("mov %0, sp" : "=r"(top));
    for (at = top - 2048; at < top; at++) {
        *at = 0x5ea15ea1;
    }
    OK(sealmq_open(&device, TOPIC, envelope, SEALMQ_HEARTBEAT_LEN));
    for (at = top - 2048; *at == 0x5ea15ea1; at++) {
    }
    report("stack", 4 * (uint32_t)(top - at));
    return 0;
}
