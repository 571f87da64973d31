/* dlsym picks its search scope by its return address, so the hook must jump to the real one and
 * never call it. nw_dlsym_route() returns {answer, function}: jump to the function if there is
 * one, else return the answer. */
    .text
    .globl dlsym
    .type dlsym, %function
    .p2align 4
dlsym:
    .cfi_startproc
#if defined(__x86_64__)
    endbr64
    mov (%rsp), %rdx
    sub $24, %rsp
    .cfi_adjust_cfa_offset 24
    mov %rdi, (%rsp)
    mov %rsi, 8(%rsp)
    call nw_dlsym_route
    mov (%rsp), %rdi
    mov 8(%rsp), %rsi
    add $24, %rsp
    .cfi_adjust_cfa_offset -24
    test %rdx, %rdx
    jz 1f
    jmp *%rdx
1:  ret
#elif defined(__aarch64__)
    hint 34 /* bti c */
    stp x29, x30, [sp, -32]!
    .cfi_adjust_cfa_offset 32
    .cfi_rel_offset x29, 0
    .cfi_rel_offset x30, 8
    mov x29, sp
    stp x0, x1, [sp, 16]
    mov x2, x30
    bl nw_dlsym_route
    mov x16, x1
    cbz x16, 1f
    ldp x0, x1, [sp, 16]
1:  ldp x29, x30, [sp], 32
    .cfi_adjust_cfa_offset -32
    .cfi_restore x29
    .cfi_restore x30
    cbz x16, 2f
    br x16
2:  ret
#endif
    .cfi_endproc
    .size dlsym, . - dlsym

    .section .note.GNU-stack, "", %progbits
