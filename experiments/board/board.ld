MEMORY {
  FLASH (rx) : ORIGIN = flash, LENGTH = 4M
  RAM (rwx) : ORIGIN = ram, LENGTH = 4M
}
SECTIONS {
  .text : { KEEP(*(.vectors)) *(.text*) KEEP(*(.init)) KEEP(*(.fini)) *(.rodata*) } > FLASH
  .ARM.exidx : { *(.ARM.exidx*) } > FLASH
  .data : { data_start = .; *(.data*) *(.init_array*) *(.fini_array*) . = ALIGN(4); data_end = .; } > RAM AT > FLASH
  data_image = LOADADDR(.data);
  .bss : { __bss_start__ = .; *(.bss*) *(COMMON) . = ALIGN(8); __bss_end__ = .; } > RAM
  stack_top = ORIGIN(RAM) + LENGTH(RAM);
  end = .;
  __end__ = .;
}
