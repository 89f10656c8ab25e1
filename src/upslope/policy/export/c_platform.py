"""The part of a C header that depends on the compiler and the processor. PREFIX and prefix stand for its name."""

import re

MACROS = """\
/* Each constant is a weak symbol, so that a program holds one copy however many of its files include this one. */
#ifdef __cplusplus
#define PREFIX_SHARED(type, name, size, place) extern const type name[size] __attribute__((weak, section(place #name)))
#else
#define PREFIX_SHARED(type, name, size, place) const type name[size] __attribute__((weak, section(place #name)))
#endif
#if defined(__AVR__)
#define PREFIX_CONSTANT(type, name, size) PREFIX_SHARED(type, name, size, ".progmem.data.")
#elif defined(__GNUC__) && defined(__linux__)
#define PREFIX_CONSTANT(type, name, size) PREFIX_SHARED(type, name, size, ".gnu.linkonce.r.")
#elif defined(__GNUC__) && defined(__ELF__)
#define PREFIX_CONSTANT(type, name, size) PREFIX_SHARED(type, name, size, ".rodata.")
#else
#define PREFIX_CONSTANT(type, name, size) static const type name[size]
#endif

#ifdef __AVR__
#include <avr/pgmspace.h>
#define PREFIX_READ(type, entry) __extension__({ type read; memcpy_P(&read, &(entry), sizeof read); read; })
#define PREFIX_RINT(x) round(x)
static inline float prefix_asinh(float x) {
    return copysign(fabs(x) > 1e4f ? log(fabs(x)) + 0.693147181f : log(fabs(x) + sqrt(x * x + 1)), x);
}
#else
#define PREFIX_READ(type, entry) entry
#define PREFIX_RINT(x) rint(x)
#define prefix_asinh asinhf
#endif

/* By its bits, because -ffast-math takes isfinite to be always true. */
static inline int prefix_finite(float value) {
    uint32_t bits = 0;
    unsigned i;
    for (i = 0; i < sizeof bits; i++) ((unsigned char *)&bits)[i] = ((unsigned char *)&value)[i];
    return (bits & 0x7F800000u) != 0x7F800000u;
}"""
AVR_FLASH = 60_000  # bytes of constants that its 16-bit pointers reach


def macros(name: str, flash: int, needs_doubles: bool) -> str:
    text = re.sub("PREFIX|prefix", lambda found: name.upper() if found[0].isupper() else name, MACROS)
    if flash > AVR_FLASH or needs_doubles:
        why = "needs 64-bit doubles" if needs_doubles else f"has over {AVR_FLASH:,} bytes of constants"
        text += f'\n\n#ifdef __AVR__\n#error "This policy {why}, which an AVR cannot handle."\n#endif'
    return text
