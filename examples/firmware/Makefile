PYTHON ?= python3
MODEL ?= ../../pretrained/digits-audio.safetensors
BUILD ?= build
SAY ?= three. one. four. one. five.
SOUND ?= $(BUILD)/spoken.wav

CFLAGS := -O2 -std=c99 -Wall -Wextra -mcpu=cortex-m4 -mthumb -mfloat-abi=hard
LDFLAGS := --specs=nano.specs --specs=rdimon.specs -Wl,--section-start=.vectors=0,-z,noexecstack

.PHONY: run firmware $(BUILD)/spoken.wav

run: firmware $(SOUND)
	$(PYTHON) record.py $(MODEL) $(SOUND) $(BUILD)/samples.raw
	cd $(BUILD) && qemu-system-arm -M mps2-an386 -display none -semihosting -kernel firmware.elf

firmware:
	$(PYTHON) -m signbit export $(MODEL) --target cortex-m4 --name digits --out $(BUILD)/digits
	arm-none-eabi-gcc $(CFLAGS) -I$(BUILD)/digits main.c qemu_board.c $(BUILD)/digits/digits.o \
	    $(LDFLAGS) -o $(BUILD)/firmware.elf

$(BUILD)/spoken.wav: firmware
	espeak-ng -v en-us+klatt -s 130 -g 100 -w $@ "$(SAY)"
