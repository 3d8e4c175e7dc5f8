"""Builds a policy's C export for this machine and for a Cortex-M4, and compares both with its SavedModel.

    apt-get install gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm
    python tools/cortex_m4.py [RUN]

Without a run, it trains PPO with two layers of 64 on Pendulum for a moment. The policy needs one float32 input, and a
float32 action. The board is QEMU's MPS2 AN386, which counts instructions and knows nothing of cycles.
"""

import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

import tfq
from tfq.exporting.anonymising import invented_example
from tfq.exporting.c.syntax import literals
from tfq.exporting.probes import probes
from tfq.policies.metadata import GREEDY
from tfq.policies.sources import open_model
from tfq.spaces.observations import STATE

ARM = [
    *("arm-none-eabi-gcc", "-std=c99", "-O2", "-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"),
    *("-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections", "-Wall", "-Wextra", "-pedantic"),
]
QEMU = ["qemu-system-arm", "-machine", "mps2-an386", "-nographic", "-nic", "none", "-icount", "shift=0", "-semihosting"]

# Each observation begins an episode.
COMMON = Template("""
#include <stdio.h>
#include <string.h>
#include "policy.h"

static const float observations[] = {$observations};
enum { ROWS = $rows };
static policy_inputs in;
static policy_outputs out;

static int act(int row)
{
    memcpy(&in, observations + row * (sizeof in / sizeof(float)), sizeof in);
#ifdef POLICY_STATE_SIZE
    static policy_state state;
    policy_reset(&state);
    return policy_act(&state, &in, &out);
#else
    return policy_act(&in, &out);
#endif
}

static void print_actions(void)
{
    for (int row = 0; row < ROWS && act(row); row++)
        for (unsigned i = 0; i < sizeof out.action / sizeof(float); i++)
            printf("%.9g ", ((const float *)&out.action)[i]);
    printf("\\n");
}
""")
HOST = """
#include <time.h>

int main(void)
{
    print_actions();
    clock_t start = clock();
    for (int call = 0; call < 200000; call++)
        act(call % ROWS);
    printf("%.2f\\n", 1e6 * (clock() - start) / CLOCKS_PER_SEC / 200000);
}
"""
BOARD = """
#define REGISTER(address) (*(volatile unsigned *)(address))
extern void _start(void);

static void reset(void)
{
    REGISTER(0xE000ED88) |= 0xF << 20; /* switches the FPU on */
    __asm__("dsb; isb");
    _start();
}

__attribute__((section(".vectors"), used)) void (*const vectors[])(void) = {(void (*)(void))0x20400000, reset};

int main(void)
{
    print_actions();

    /* The stack is painted, and the deepest word that has changed is looked for afterwards. */
    volatile unsigned *top, *word;
    __asm__("mov %0, sp" : "=r"(top));
    for (word = top - 80000; word < top; word++)
        *word = 0xDEADBEEF;
    REGISTER(0xE000E014) = 0xFFFFFF; /* SysTick counts down from here, once in 40 instructions */
    REGISTER(0xE000E010) = 5;
    act(0);
    unsigned start = REGISTER(0xE000E018);
    for (int row = 0; row < ROWS; row++)
        act(row);
    unsigned ticks = start - REGISTER(0xE000E018);
    for (word = top - 80000; *word == 0xDEADBEEF; word++) {}
    printf("%d %u\\n", 4 * (top - word), ticks * 40 / ROWS);
}
"""


def output_of(*command: object, folder: Path) -> str:
    arguments = list(map(str, command))
    return subprocess.run(
        arguments, cwd=folder, check=True, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True, timeout=120
    ).stdout


def main(folder: Path) -> None:
    settings: dict[str, Any] = {"steps": 2048, "net_arch": [64, 64], "eval_freq": 0}
    run = sys.argv[1] if sys.argv[1:] else tfq.train("ppo", "Pendulum-v1", out=folder / "run", **settings).path
    version = tfq.export(run, folder / "c", format="c")
    with closing(open_model(tfq.export(run, folder / "saved"))) as saved:
        told = saved.description
        (rows,) = (inputs := next(probes(invented_example(told), told))).values()
        state = {STATE: np.zeros((len(rows), told.state_size), np.float32)} if told.state_size else {}
        wanted = saved.run(GREEDY, inputs | state)["action"].ravel()
    common = COMMON.substitute(observations=", ".join(literals(rows)), rows=len(rows))
    policy = [f"-I{version}", version / "policy.c"]

    def answer(*command: object) -> list[str]:
        actions, figures = output_of(*command, folder=folder).splitlines()
        error = np.abs(np.array(actions.split(), np.float32) - wanted).max()
        print(f"  {len(rows)} actions lie within {error:.1e} of the SavedModel's, whose range is {np.ptp(wanted):.2g}")
        if not error < 1e-4 * max(1, np.abs(wanted).max()):
            sys.exit("That is too far.")
        return figures.split()

    print("This machine")
    (folder / "host.c").write_text(common + HOST)
    output_of("cc", "-std=c99", "-O2", "host.c", *policy, "-o", "host", "-lm", folder=folder)
    print(f"  {answer('./host')[0]} us for a call")

    print("Cortex-M4")
    (folder / "board.c").write_text(common + BOARD)
    placement = ["-Wl,--section-start=.vectors=0", "-Wl,--undefined=vectors", "--specs=rdimon.specs"]
    output_of(*ARM, *placement, "board.c", *policy, "-o", "board.elf", "-lm", folder=folder)
    stack, instructions = map(int, answer(*QEMU, "-kernel", "board.elf"))
    # Linked alone, it brings along all that it needs of the libraries, and nothing else.
    alone = ["-nostartfiles", "--specs=nano.specs", "-Wl,--entry=policy_act"]
    output_of(*ARM, *alone, *policy, "-o", "alone.elf", "-lm", folder=folder)
    code, data, zeroed = map(int, output_of("arm-none-eabi-size", "alone.elf", folder=folder).split()[6:9])
    has_heap = "malloc" in output_of("arm-none-eabi-nm", "alone.elf", folder=folder)
    print(f"  {instructions:,} instructions for a call")
    print(f"  flash {code + data:,} bytes, static RAM {data + zeroed:,}, stack {stack:,}, heap: {has_heap}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
