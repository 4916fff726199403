"""The LLVM module of a run of kernels: a function for each, and an entry that calls them in turn."""

from collections.abc import Sequence

from rlkit.backends.native import jit, target
from rlkit.backends.native.kernel import Kernel
from rlkit.backends.native.table import ENTER, HEADER, REFUSE

# Takes a kernel and its task, as torch's threads call it. The kernel's first slot says whether any failed.
_SHARE = """define internal i1 @share(ptr %for, ptr %task, ptr %table, i64 %tiles, i64 %grain) nounwind {
store i64 0, ptr %table
%alone = icmp eq ptr %for, null
br i1 %alone, label %here, label %spread
here:
call void %task(i64 0, i64 %tiles, ptr %table)
br label %done
spread:
call i32 %for(i64 0, i64 %tiles, i64 %grain, ptr %task, ptr %table)
br label %done
done:
%flag = load i64, ptr %table
%failed = icmp ne i64 %flag, 0
ret i1 %failed
}"""
_TASK = """define internal void @task{number}(i64 %begin, i64 %end, ptr %table) nounwind {{
{flush}
%failed = call i1 @k{number}(ptr %table, i64 %begin, i64 %end)
{restore}
br i1 %failed, label %fail, label %done
fail:
store i64 1, ptr %table
br label %done
done:
ret void
}}"""


def _denormal_flushing() -> tuple[str, str, str]:
    """Declarations, and the instructions that turn flushing on (by their last line) and put it back."""
    if target.host().triple.startswith("x86"):
        return (
            "declare void @llvm.x86.sse.stmxcsr(ptr)\ndeclare void @llvm.x86.sse.ldmxcsr(ptr)",
            "%saved = alloca i32\n%wanted = alloca i32\ncall void @llvm.x86.sse.stmxcsr(ptr %saved)\n"
            f"%flags = load i32, ptr %saved\n%flushing = or i32 %flags, {0x8040}\n"
            "store i32 %flushing, ptr %wanted\ncall void @llvm.x86.sse.ldmxcsr(ptr %wanted)",
            "call void @llvm.x86.sse.ldmxcsr(ptr %saved)",
        )
    if target.host().triple.startswith(("aarch64", "arm64")):
        return (
            "declare i64 @llvm.aarch64.get.fpcr()\ndeclare void @llvm.aarch64.set.fpcr(i64)",
            f"%flags = call i64 @llvm.aarch64.get.fpcr()\n%flushing = or i64 %flags, {1 << 24}\n"
            "call void @llvm.aarch64.set.fpcr(i64 %flushing)",
            "call void @llvm.aarch64.set.fpcr(i64 %flags)",
        )
    return "", "", ""


def module_source(kernels: Sequence[Kernel]) -> str:
    declarations, flush, restore = _denormal_flushing()
    numbers: dict[str, int] = {}
    functions, calls, position = [], [], HEADER
    for i, kernel in enumerate(kernels):
        if (body := kernel.code.text()) not in numbers:
            number = numbers[body] = len(numbers)
            tiles = ", i64 %begin, i64 %end" if kernel.split else ""
            functions.append(f"define internal i1 @k{number}(ptr %table{tiles}) nounwind {{\n{body}\n}}")
            functions += [_TASK.format(number=number, flush=flush, restore=restore)] if kernel.split else []
        calls.append(f"%t{i} = getelementptr i64, ptr %table, i64 {position}")
        if kernel.split:
            task = f"ptr @task{numbers[body]}, ptr %t{i}, i64 {kernel.split.tiles}, i64 {kernel.split.grain}"
            # A thread that torch starts now would inherit the flushing, and keep it.
            calls += [restore, f"%r{i} = call i1 @share(ptr %for, {task})", flush.rpartition("\n")[2]]
        else:
            calls.append(f"%r{i} = call i1 @k{numbers[body]}(ptr %t{i})")
        if kernel.code.can_fail:
            calls.append(f"br i1 %r{i}, label %fail, label %b{i}\nb{i}:")
        position += len(kernel.slots)
    return "\n".join(
        [
            declarations,
            *sorted({line for kernel in kernels for line in kernel.code.declarations}),
            *functions,
            *[_SHARE] * any(kernel.split for kernel in kernels),
            f"define ptr @{jit.ENTRY}(ptr %self, ptr %unused) nounwind {{\nentry:",
            *(jit.FIND_TABLE, ENTER, flush, *calls, restore, jit.RETURN_NONE),
            *("fail:", restore, REFUSE, "ret ptr null\n}"),
        ]
    )
