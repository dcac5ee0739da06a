/* A 32-bit guest that needs no library: it echoes its input. */
    .globl _start
    .type _start, @function
_start:
    call echo_line
    jmp _start
    .size _start, . - _start

    .type echo_line, @function
echo_line:
    mov $3, %eax /* read */
    xor %ebx, %ebx
    lea -256(%esp), %ecx
    mov $100, %edx
    int $0x80
    mov %eax, %edx
    mov $4, %eax /* write */
    inc %ebx
    int $0x80
    ret
    .size echo_line, . - echo_line
