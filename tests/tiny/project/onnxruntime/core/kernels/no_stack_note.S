// Without a .note.GNU-stack section, a linker makes the whole library's stack executable unless told not to.
  .data
  .globl tiny_table
  .hidden tiny_table
tiny_table:
  .long 7
