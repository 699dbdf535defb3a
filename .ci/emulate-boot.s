# The whole firmware of the machine in `emulate`: a 64 KiB ROM that enters Linux, which is already
# in memory, by the PVH boot protocol. That saves emulating a BIOS, a disk and a decompressor.
# The assembler is given KERNEL, ENTRY, INITRD, INITRD_BYTES and RAM_BYTES.

        .set ROM, 0xf0000
        .set LOW_RAM, 0x7000
        .set HIGH_RAM, 0x100000

        .code16
start:  lgdtl   %cs:gdt_pointer - start
        mov     $1, %eax                        # protected mode, caches on
        mov     %eax, %cr0
        ljmpl   $8, $ROM + flat - start

        .code32
flat:   mov     $16, %eax
        mov     %eax, %ds
        mov     %eax, %es
        mov     %eax, %ss
        # Bochs hands out its memory in order of first use, but loads an image as if that were
        # the order of addresses. Reading the image from end to end makes the two agree.
        mov     $KERNEL, %esi
1:      mov     (%esi), %eax
        add     $4096, %esi
        cmp     $INITRD + INITRD_BYTES + 4096, %esi
        jb      1b
        # Linux writes to the start of this record, so it gets a copy.
        mov     $ROM + start_info - start, %esi
        mov     $LOW_RAM, %edi
        mov     %edi, %ebx
        mov     $module - start_info, %ecx
        rep movsb
        mov     $ENTRY, %eax
        jmp     *%eax

        .balign 8
gdt:    .quad   0, 0x00cf9b000000ffff, 0x00cf93000000ffff
gdt_pointer:
        .word   gdt_pointer - gdt - 1
        .long   ROM + gdt - start

        .balign 8
start_info:
        .long   0x336ec578, 1, 0, 1             # magic, version, flags, modules
        .quad   ROM + module - start, ROM + command_line - start
        .quad   0                               # no ACPI tables
        .quad   ROM + memory_map - start, 2
module: .quad   INITRD, INITRD_BYTES, 0, 0
memory_map:                                     # address, length, 1 for RAM
        .quad   0, 0x9f000, 1
        .quad   HIGH_RAM, RAM_BYTES - HIGH_RAM, 1
command_line:
        .incbin "command-line"
        .byte   0

        .code16
        .org    0xfff0                          # where the processor starts
        ljmp    $ROM >> 4, $0
        .org    0x10000
