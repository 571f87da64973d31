#ifndef COMMON_EMBED_H
#define COMMON_EMBED_H

/* Defines a string that holds a source file. The Makefile lists these files as dependencies. */
// NOLINTBEGIN(bugprone-macro-parentheses)
#define EMBED(name, path)                                                                   \
    __asm__(".pushsection .rodata\n" #name ": .incbin \"" path "\"\n.byte 0\n.popsection"); \
    extern const char name[] __attribute__((visibility("hidden")))
// NOLINTEND(bugprone-macro-parentheses)

#endif
