/* Arm's MPS2 board with the AN386 image, a Cortex-M4. */
MEMORY {
    flash : ORIGIN = 0, LENGTH = 256K
    ram : ORIGIN = 0x20000000, LENGTH = 32K
}

SECTIONS {
    .text : {
        LONG(ORIGIN(ram) + LENGTH(ram))
        KEEP(*(.vectors))
        *(.text* .rodata*)
    } > flash
    .bss (NOLOAD) : { bss_start = .; *(.bss*) bss_end = .; } > ram
    .data : { *(.data*) } > ram
    /DISCARD/ : { *(.ARM.exidx* .ARM.extab*) }
}

ENTRY(reset)
ASSERT(SIZEOF(.data) == 0, "nothing here copies initial values to RAM")
